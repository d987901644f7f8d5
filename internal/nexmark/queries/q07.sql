-- The highest bid of every ten seconds. No two bids have the same price.
SELECT window_end, max_by(auction, price) AS auction, max_by(bidder, price) AS bidder, max(price) AS price
FROM bid
GROUP BY window(ts, '10 seconds')
