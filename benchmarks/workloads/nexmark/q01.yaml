  # Converts each price to another currency.
  result:
    type: sql
    query: |
      SELECT auction, bidder, 0.908 * price AS price, ts FROM bid
