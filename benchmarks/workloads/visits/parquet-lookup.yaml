# Adds to each visit its user, from a table with three rows for every ten visits.
params: {in: visits.parquet, out: out.parquet, users: users.parquet}
components:
  visits: {type: file_input, path: "${in}"}
  users: {type: file_input, path: "${users}"}
  named: {type: lookup, from: visits, with: users, keys: [user_id]}
  result:
    type: map
    from: named
    columns:
      id: id
      ts: ts
      bytes: bytes
      name: name
      country: country
      score: score
  out: {type: file_output, from: result, path: "${out}"}
