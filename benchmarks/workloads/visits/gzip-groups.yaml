# Totals gzipped CSV in 15 groups.
params: {in: visits.csv.gz, out: out.csv}
components:
  visits:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, user_id: long, method: string, device: string, path: string, referrer: string, agent: string, status: int, bytes: long, latency: double}
  result:
    type: aggregate
    from: visits
    group_by: [method, device]
    columns: {n: count(*), bytes: sum(bytes), latency: avg(latency)}
  out: {type: file_output, from: result, path: "${out}"}
