# Applies a regular expression and text functions to Parquet.
params: {in: visits.parquet, out: out.parquet}
components:
  visits: {type: file_input, path: "${in}"}
  result:
    type: map
    from: visits
    columns:
      id: id
      section: regexp_extract(path, '^/([a-z]+)/', 1)
      browser: lower(agent)
      mobile: agent LIKE '%Mobile%'
      site: replace(referrer, 'https://', '')
      size: length(path)
  out: {type: file_output, from: result, path: "${out}"}
