-- Cut the labelled beats out of ECG records, to search them by shape.
-- Needs: the timed collection records, in one channel, and its table records_annotations, as made by
--   tsdb load mit.db records 100.hea --value MLII
-- It makes beats(source, label, time), and adds only those that are new if it is run again.
CREATE VIRTUAL TABLE IF NOT EXISTS beats
USING tsdb(source TEXT INDEXED, label TEXT INDEXED, time TEXT, length=252, normalize='zscore', band='5%');

-- From 0.25 s before each mark to 0.45 s after it, which is 252 points at MIT-BIH's 360 Hz.
-- Other rates are resampled to that length.
WITH marks AS MATERIALIZED (
    SELECT id, mark.source, label, time, step, position,
           position - round(0.25 / step) AS first, position + round(0.45 / step) AS stop,
           unixepoch(first_time, 'subsec') AS start, unixepoch(last_time, 'subsec') AS finish
    FROM records_annotations AS mark JOIN records USING (id)
    -- The other labels mark rhythms, noise and comments.
    WHERE label IN ('N', 'L', 'R', 'B', 'A', 'a', 'J', 'S', 'V', 'r', 'F', 'e', 'j', 'n', 'E', '/', 'f', 'Q')
      AND (mark.source, time) NOT IN (SELECT source, time FROM beats)
)
INSERT INTO beats(source, label, time, series)
SELECT source, label, time,
       ts_resample(ts_between('records', id, start + (first - 0.5) * step, start + (stop - 0.5) * step), 252)
FROM marks
WHERE first > 0 AND start + stop * step < finish
ORDER BY id, position;
