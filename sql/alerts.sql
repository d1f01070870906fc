-- What is new? Run it after each top-up. It records and returns the matches of some stored patterns, each
-- event once, as soon as a window of it is within the tolerance. That window may span several top-ups.
-- Needs: the collection sensors(name, timed=true, normalize='zscore', band='10%'), and the ordinary tables
--   patterns(name, shape, tolerance): the root mean square difference allowed, in standard deviations
--   alerts(pattern, sensor, start_time, stop_time, difference, UNIQUE (pattern, sensor, stop_time))
-- :since  the time of the top-up's earliest reading, or NULL to look through everything
WITH watched AS (
    -- Only this line names the collection, and the column that tells its sensors apart.
    SELECT 'sensors' AS collection, name AS sensor, id, first_time, step FROM sensors
)
INSERT INTO alerts
SELECT patterns.name, watched.sensor, start_time, stop_time, distance / sqrt(ts_length(shape))
FROM watched CROSS JOIN patterns CROSS JOIN dtw_find(shape) AS found
WHERE found.collection = watched.collection AND among = json_array(watched.id)
  AND max_distance = tolerance * sqrt(ts_length(shape))
  -- Far enough back for any window that ends in the top-up, but never into an event already reported.
  AND since = max(
      coalesce(datetime(:since, 'auto', format('-%f seconds', 2 * ts_length(shape) * step)), first_time),
      (SELECT coalesce(max(stop_time), '') FROM alerts WHERE pattern = patterns.name AND sensor = watched.sensor)
  )
RETURNING *;
