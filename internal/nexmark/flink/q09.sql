CREATE TEMPORARY VIEW offers AS
SELECT a.id, a.item, a.seller, a.category, a.ts, b.bidder, b.price
FROM auction a JOIN bid b ON b.auction = a.id AND b.ts BETWEEN a.ts AND a.ts + INTERVAL '10' SECOND AND b.ts <= a.expires;

SELECT id, item, bidder, price FROM (SELECT *, row_number() OVER (PARTITION BY id ORDER BY price DESC) AS place FROM offers)
WHERE place <= 1
