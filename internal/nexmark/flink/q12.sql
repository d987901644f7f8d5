CREATE TEMPORARY VIEW arrived AS SELECT bidder, proctime() AS arrival FROM bid;

SELECT bidder, count(*) AS bids, window_end FROM TABLE(TUMBLE(TABLE arrived, DESCRIPTOR(arrival), INTERVAL '1' SECOND))
GROUP BY bidder, window_start, window_end
