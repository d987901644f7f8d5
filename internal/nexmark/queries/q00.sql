-- Passes every bid on.
SELECT auction, bidder, price, ts FROM bid
