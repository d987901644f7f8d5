# Sorts Parquet by a text and two numbers.
params: {in: visits.parquet, out: out.parquet}
components:
  visits: {type: file_input, path: "${in}"}
  narrow:
    type: map
    from: visits
    columns:
      id: id
      ts: ts
      path: path
      bytes: bytes
  result: {type: sort, from: narrow, by: [path, bytes desc, id]}
  out: {type: file_output, from: result, path: "${out}"}
