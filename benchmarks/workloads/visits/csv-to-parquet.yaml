# Converts CSV to Parquet.
params: {in: visits.csv, out: out.parquet}
components:
  visits:
    type: file_input
    path: ${in}
    schema: {id: long, ts: timestamp, user_id: long, method: string, device: string, path: string, referrer: string, agent: string, status: int, bytes: long, latency: double}
  out: {type: file_output, from: visits, path: "${out}"}
