# Loads one day into a star schema in SQLite, which needs no server. Run it again and the day is replaced, not doubled.
name: warehouse
params: {day: "2024-03-02"}
connections:
  dw: {type: sqlite, url: out/warehouse.db}
subjobs:
  tables:
    connection: dw
    sql:
      - |
        CREATE TABLE IF NOT EXISTS customer (version INTEGER PRIMARY KEY, id INTEGER, name TEXT, city TEXT,
          valid_from TIMESTAMPTZ, valid_to TIMESTAMPTZ)
      - CREATE INDEX IF NOT EXISTS customer_id ON customer (id)
      - CREATE TABLE IF NOT EXISTS sale (day DATE, version INTEGER REFERENCES customer, amount DECIMAL(12,2))
      - CREATE TABLE IF NOT EXISTS city_total (day DATE, city TEXT, amount DECIMAL(15,2))

  # A customer who moves gets a new version, so earlier sales stay with the earlier city.
  customers:
    components:
      file: {type: file_input, path: data/warehouse/customers.csv, schema: {id: long, name: string, city: string}}
      store: {type: sqlite_output, from: file, connection: dw, table: customer, mode: scd2, keys: [id], scd2: {track: [city]}}

  sales:
    components:
      file: {type: file_input, path: "data/warehouse/sales-${day}.csv", schema: {id: long, amount: "decimal(12,2)"}}
      current:
        type: sqlite_input
        connection: dw
        query: SELECT id, version FROM customer WHERE valid_to IS NULL
        schema: {id: long, version: long}
      found: {type: lookup, from: file, with: current, keys: [id]}
      facts: {type: map, from: found, columns: {day: "to_date(:day)", version: version, amount: amount}}
      store: {type: sqlite_output, from: facts, connection: dw, table: sale, mode: replace, where: "day = :day"}

  totals:
    connection: dw
    sql:
      - DELETE FROM city_total WHERE day = :day
      - |
        INSERT INTO city_total SELECT day, city, round(sum(amount), 2) FROM sale JOIN customer USING (version)
        WHERE day = :day GROUP BY day, city

  show:
    components:
      totals:
        type: sqlite_input
        connection: dw
        query: SELECT city, amount FROM city_total WHERE day = :day ORDER BY city
        schema: {city: string, amount: "decimal(15,2)"}
      print: {type: file_output, from: totals, path: "-"}
