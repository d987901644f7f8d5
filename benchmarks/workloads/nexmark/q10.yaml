  # Logs every bid to files, in a folder for each minute.
  result:
    type: sql
    query: |
      SELECT auction, bidder, price, ts, date_format(ts, 'yyyy-MM-dd') AS dt, date_format(ts, 'HH-mm') AS hm FROM bid
  log: {type: file_output, from: result, path: "log/{{dt}}/{{hm}}/{{part}}.csv", roll: {size: 128MB}}
