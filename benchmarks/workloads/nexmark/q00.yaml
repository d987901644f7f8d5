  # Passes every bid on.
  result:
    type: sql
    query: |
      SELECT auction, bidder, price, ts FROM bid
