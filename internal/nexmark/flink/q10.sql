CREATE TEMPORARY TABLE sink (auction BIGINT, bidder BIGINT, price BIGINT, ts TIMESTAMP_LTZ(3), dt STRING, hm STRING)
PARTITIONED BY (dt, hm) WITH ('connector' = 'filesystem', 'path' = 'FOLDER', 'format' = 'csv');

SELECT auction, bidder, price, ts, date_format(ts, 'yyyy-MM-dd') AS dt, date_format(ts, 'HH-mm') AS hm FROM bid
