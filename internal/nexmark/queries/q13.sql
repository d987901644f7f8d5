-- Adds a value from a table to each bid.
SELECT b.auction, b.bidder, b.price, b.ts, s.label
FROM bid b JOIN side s ON b.auction % 10000 = s.id
