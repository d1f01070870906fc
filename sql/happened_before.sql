-- When did this curve happen before? Earlier stretches of any sensor that look like a given one.
-- Needs: the collection sensors(name, timed=true, normalize='zscore', band='10%').
-- :name, :from_time, :to_time  the sensor and the ISO times of the curve
-- :tolerance  the root mean square difference allowed, in standard deviations; try 0.2
WITH curve AS MATERIALIZED (
    SELECT ts_between('sensors', json_object('name', :name), :from_time, :to_time) AS shape
)
SELECT name, start_time, stop_time, distance / sqrt(ts_length(shape)) AS difference,
       ts_sparkline(excerpt, 24) AS outline
FROM curve
JOIN dtw_find(shape) AS found
JOIN sensors USING (id)
WHERE collection = 'sensors' AND max_distance = :tolerance * sqrt(ts_length(shape)) AND until = :from_time
ORDER BY difference, id, start;
