-- Of every 50 events, one is a new person, three open an auction, and 46 are bids. R is a scrambled number.
WITH person AS (
  SELECT era AS id, concat('Person ', r % 9973) AS name, concat('City ', r % 97) AS city,
    array('AZ', 'CA', 'ID', 'OR', 'WA', 'WY')[r % 6] AS state, ts
  FROM events WHERE slot = 0
), auction AS (
  SELECT era * 3 + slot div 16 AS id, concat('Item ', r % 99991) AS item, 100 + r % 50000 AS reserve,
    greatest(era - r div 7 % 100, 0) AS seller, 10 + r div 700 % 5 AS category, ts,
    timestamp_millis(unix_millis(ts) + 1 + r div 3500 % 10000) AS expires
  FROM events WHERE slot IN (1, 17, 33)
), bid AS (
  -- Half of the bids go to a popular auction, and three quarters come from a busy bidder.
  SELECT if(r % 2 = 0, era div 33 * 99, greatest(era * 3 - r div 2 % 100, 0)) AS auction,
    if(r div 200 % 4 > 0, era div 100 * 100, greatest(era - r div 800 % 100, 0)) AS bidder,
    100 + number * 7368787 % 99999989 AS price,
    if(r div 3 % 2 = 0, array('Google', 'Facebook', 'Baidu', 'Apple')[r div 6 % 4], concat('channel-', r div 24 % 1000)) AS channel,
    concat('https://auctions.example/', r % 997, '/', r % 89, '/', r % 13, '/item.htm?query=1&channel_id=', r % 9001) AS url,
    ts
  FROM events WHERE slot <> 0 AND slot <> 1 AND slot <> 17 AND slot <> 33
)
