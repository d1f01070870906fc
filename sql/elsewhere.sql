-- Where else does this curve occur? The best matches of a stretch of one sensor, leaving out that stretch.
-- Needs: the collection sensors(name, timed=true, normalize='zscore', band='10%').
-- :name, :from_time, :to_time  the sensor and the ISO times of the curve
-- :k  how many matches
WITH curve AS MATERIALIZED (
    SELECT id AS own_id, ts_between('sensors', id, :from_time, :to_time) AS shape FROM sensors
    WHERE id = (  -- A sensor with gaps has several rows.
        SELECT id FROM sensors
        WHERE name = :name AND unixepoch(first_time, 'subsec') <= unixepoch(:from_time, 'subsec')
        ORDER BY first_time DESC LIMIT 1
    )
)
SELECT name, start_time, stop_time, distance / sqrt(ts_length(shape)) AS difference
FROM curve
-- Matches do not overlap each other, so at most two of them overlap the curve.
JOIN dtw_find(shape, :k + 2, 'sensors') AS found
JOIN sensors USING (id)
WHERE id != own_id
   OR unixepoch(stop_time, 'subsec') <= unixepoch(:from_time, 'subsec')
   OR unixepoch(start_time, 'subsec') >= unixepoch(:to_time, 'subsec')
ORDER BY difference, id, start LIMIT :k;
