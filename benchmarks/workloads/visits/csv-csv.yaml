# Filters and reshapes CSV.
params: {in: visits.csv, out: out.csv}
components:
  visits:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, user_id: long, method: string, device: string, path: string, referrer: string, agent: string, status: int, bytes: long, latency: double}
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
