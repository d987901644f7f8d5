-- Picks the bids for a few auctions.
SELECT auction, price FROM bid WHERE auction % 123 = 0
