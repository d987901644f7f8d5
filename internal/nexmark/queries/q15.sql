-- Each day's bids, bidders and auctions, in all and by price.
SELECT date_format(ts, 'yyyy-MM-dd') AS dt,
  count(*) AS bids, count(DISTINCT bidder) AS bidders, count(DISTINCT auction) AS auctions,
  count(*) FILTER (WHERE price < 10000000) AS low_bids,
  count(*) FILTER (WHERE price >= 10000000 AND price < 50000000) AS middle_bids,
  count(*) FILTER (WHERE price >= 50000000) AS high_bids,
  count(DISTINCT bidder) FILTER (WHERE price < 10000000) AS low_bidders,
  count(DISTINCT bidder) FILTER (WHERE price >= 10000000 AND price < 50000000) AS middle_bidders,
  count(DISTINCT bidder) FILTER (WHERE price >= 50000000) AS high_bidders,
  count(DISTINCT auction) FILTER (WHERE price < 10000000) AS low_auctions,
  count(DISTINCT auction) FILTER (WHERE price >= 10000000 AND price < 50000000) AS middle_auctions,
  count(DISTINCT auction) FILTER (WHERE price >= 50000000) AS high_auctions
FROM bid
GROUP BY date_format(ts, 'yyyy-MM-dd')
