# Keeps the half percent of a Parquet file that lies in a range of ids.
params: {in: visits.parquet, out: out.parquet, low: 0, high: 10000}
components:
  visits: {type: file_input, path: "${in}"}
  result: {type: filter, from: visits, where: "id >= :low AND id < :high"}
  out: {type: file_output, from: result, path: "${out}"}
