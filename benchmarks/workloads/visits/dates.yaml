# Applies date functions to Parquet.
params: {in: visits.parquet, out: out.parquet}
components:
  visits: {type: file_input, path: "${in}"}
  result:
    type: map
    from: visits
    columns:
      id: id
      day: to_date(ts)
      hour: hour(ts)
      weekday: weekday(ts)
      month: date_format(ts, 'yyyy-MM')
      minute: date_trunc('minute', ts)
  out: {type: file_output, from: result, path: "${out}"}
