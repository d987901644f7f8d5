-- The tables of the queries for Flink. The peer supplies events, with the columns n and ts.
CREATE TEMPORARY VIEW drawn AS
SELECT n, n / 50 AS era, n % 50 AS slot, ts, ((n * 2654435761 % 4294967291) * 48271 + n * n % 999983) % 2147483647 AS r FROM events;

CREATE TEMPORARY VIEW person AS
SELECT era AS id, 'Person ' || CAST(r % 9973 AS STRING) AS name, 'City ' || CAST(r % 97 AS STRING) AS city,
    ARRAY['AZ', 'CA', 'ID', 'OR', 'WA', 'WY'][CAST(r % 6 AS INT) + 1] AS state, ts
FROM drawn WHERE slot = 0;

CREATE TEMPORARY VIEW auction AS
SELECT era * 3 + slot / 16 AS id, 'Item ' || CAST(r % 99991 AS STRING) AS item, 100 + r % 50000 AS reserve,
    GREATEST(era - r / 7 % 100, 0) AS seller, 10 + r / 700 % 5 AS category, ts,
    TO_TIMESTAMP_LTZ(1767225600000 + n / 10 + 1 + r / 3500 % 10000, 3) AS expires
FROM drawn WHERE slot IN (1, 17, 33);

CREATE TEMPORARY VIEW bid AS
SELECT IF(r % 2 = 0, era / 33 * 99, GREATEST(era * 3 - r / 2 % 100, 0)) AS auction,
    IF(r / 200 % 4 > 0, era / 100 * 100, GREATEST(era - r / 800 % 100, 0)) AS bidder,
    CAST(100 + n * 7368787 % 99999989 AS BIGINT) AS price,
    CASE WHEN r / 3 % 2 = 0 THEN ARRAY[CAST('Google' AS STRING), 'Facebook', 'Baidu', 'Apple'][CAST(r / 6 % 4 AS INT) + 1]
        ELSE 'channel-' || CAST(r / 24 % 1000 AS STRING) END AS channel,
    CONCAT('https://auctions.example/', CAST(r % 997 AS STRING), '/', CAST(r % 89 AS STRING), '/', CAST(r % 13 AS STRING),
        '/item.htm?query=1&channel_id=', CAST(r % 9001 AS STRING)) AS url,
    ts
FROM drawn WHERE slot <> 0 AND slot <> 1 AND slot <> 17 AND slot <> 33;
