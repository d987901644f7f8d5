-- Logs every bid to files, in a folder for each minute.
SELECT auction, bidder, price, ts, date_format(ts, 'yyyy-MM-dd') AS dt, date_format(ts, 'HH-mm') AS hm FROM bid
