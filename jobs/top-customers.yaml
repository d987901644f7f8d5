# Ranks the customers of each country by what they have bought, and compares each with the country's mean.
# `jobrun graph jobs/top-customers.yaml` shows the steps that the query becomes.
params:
  places: 2
components:
  sales:
    type: file_input
    path: data/partner/sales-*.csv.gz
    schema: {id: long, day: date, customer_id: int, qty: int, price: "decimal(10,2)"}
  customers:
    type: file_input
    path: data/partner/customers.csv
    schema: {customer_id: int, customer: string, country: string}
  top:
    type: sql
    query: |
      WITH totals AS (
        SELECT country, customer, count(*) AS sales, sum(qty * price) AS amount
        FROM sales JOIN customers USING (customer_id)
        WHERE qty > 0 AND price >= 0
        GROUP BY ALL)
      SELECT *,
        rank() OVER (PARTITION BY country ORDER BY amount DESC) AS place,
        round(amount / avg(amount) OVER (PARTITION BY country), 2) AS times_the_mean
      FROM totals
      QUALIFY place <= :places
      ORDER BY country, place
  out: {type: file_output, from: top, path: out/top-customers.csv}
  bad_rows: {type: file_output, from: [sales.reject, top.reject], path: out/top-customers-rejects.csv}
