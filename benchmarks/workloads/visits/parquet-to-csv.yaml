# Converts Parquet to CSV.
params: {in: visits.parquet, out: out.csv}
components:
  visits: {type: file_input, path: "${in}"}
  out: {type: file_output, from: visits, path: "${out}"}
