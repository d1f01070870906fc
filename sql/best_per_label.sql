-- The distance to the nearest row of each label, least first, by one small search for each.
-- Needs: the collection beats(label INDEXED). Without the index, listing the labels takes a scan for each.
-- :query  a series
WITH RECURSIVE labels(name) AS (
    SELECT min(label) FROM tsdb_view_beats
    UNION ALL
    SELECT (SELECT min(label) FROM tsdb_view_beats WHERE label > name) FROM labels WHERE name IS NOT NULL
)
SELECT name AS label, (
    SELECT match_distance FROM beats WHERE series MATCH :query AND label = name ORDER BY match_distance LIMIT 1
) AS distance
FROM labels
WHERE name IS NOT NULL
ORDER BY distance, label;
