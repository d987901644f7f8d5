  # Adds a value from a table to each bid.
  side: {type: generate, rows: 10000, columns: {id: n, label: "concat('Label ', n)"}}
  result:
    type: sql
    query: |
      SELECT b.auction, b.bidder, b.price, b.ts, s.label
      FROM bid b JOIN side s ON b.auction % 10000 = s.id
