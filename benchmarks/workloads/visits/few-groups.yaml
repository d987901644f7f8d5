# Totals Parquet in 15 groups, by two texts.
params: {in: visits.parquet, out: out.csv}
components:
  visits: {type: file_input, path: "${in}"}
  result:
    type: aggregate
    from: visits
    group_by: [method, device]
    columns: {n: count(*), bytes: sum(bytes), latency: avg(latency)}
  out: {type: file_output, from: result, path: "${out}"}
