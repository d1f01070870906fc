-- Which gesture is this? The closest template, or no row if none is close enough.
-- DTW grows with the root of the number of values, so dividing by that lets one tolerance serve every
-- duration and any number of axes.
-- Needs: the collection gestures(name, channels=3, normalize='shared', band='10%'), of any lengths.
-- :gesture    a series of shape (length, 3)
-- :tolerance  the root mean square difference allowed, in standard deviations. Try 0.7; lower it if
--             stray movements are accepted, as they are when there is only one axis
WITH templates AS MATERIALIZED (
    SELECT channels, coalesce(max_length, 0) AS longest FROM tsdb_collections WHERE name = 'gestures'
)
SELECT name, id, distance / sqrt(channels * max(ts_length(:gesture), ts_length(series))) AS difference
FROM templates
-- Wide enough for the longest template; WHERE then holds each to its own length.
CROSS JOIN dtw_range(:gesture, :tolerance * sqrt(channels * max(ts_length(:gesture), longest)), 'gestures')
JOIN gestures USING (id)
WHERE difference <= :tolerance
ORDER BY difference, id
LIMIT 1;
