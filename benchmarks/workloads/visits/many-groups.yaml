# Totals Parquet in a group for every three rows.
params: {in: visits.parquet, out: out.parquet}
components:
  visits: {type: file_input, path: "${in}"}
  result:
    type: aggregate
    from: visits
    group_by: [user_id]
    columns: {n: count(*), bytes: sum(bytes), latency: max(latency)}
  out: {type: file_output, from: result, path: "${out}"}
