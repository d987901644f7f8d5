-- Each bidder's bids in every second of the wall clock. The windows differ from run to run.
SELECT bidder, count(*) AS bids, window_end
FROM bid
GROUP BY window(now(), '1 second'), bidder
