-- The peer supplies the function label, which looks in a hash table.
SELECT auction, bidder, price, ts, label(auction % 10000) AS label FROM bid
