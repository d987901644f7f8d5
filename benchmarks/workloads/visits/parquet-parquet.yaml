# Filters and reshapes Parquet.
params: {in: visits.parquet, out: out.parquet}
components:
  visits: {type: file_input, path: "${in}"}
  kept: {type: filter, from: visits, where: "status < 400 AND method <> 'POST'"}
  result:
    type: map
    from: kept
    columns:
      id: id
      ts: ts
      path: path
      referrer: referrer
      device: upper(device)
      kilobytes: bytes / 1024
  out: {type: file_output, from: result, path: "${out}"}
