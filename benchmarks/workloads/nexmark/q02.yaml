  # Picks the bids for a few auctions.
  result:
    type: sql
    query: |
      SELECT auction, price FROM bid WHERE auction % 123 = 0
