-- The bids of each bidder's sessions.
SELECT bidder, count(*) AS bids, window_start, window_end
FROM bid
GROUP BY session_window(ts, '10 seconds'), bidder
