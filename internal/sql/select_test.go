package sql_test

import (
	"strings"
	"testing"

	"github.com/jobrun/jobrun/executor"
	"github.com/jobrun/jobrun/internal/must"
)

// expectAnswers takes queries and their results in turn, a line each. Two spaces continue a line.
func expectAnswers(t *testing.T, head, cases string) {
	f, lines := newShop(t), strings.Split(strings.ReplaceAll(strings.TrimSpace(cases), "\n\t\t  ", " "), "\n")
	for i := 0; i < len(lines); i += 2 {
		query, want := strings.TrimSpace(lines[i]), strings.TrimSpace(lines[i+1])
		if got, err := f.ask(head, query); got != want {
			t.Errorf("%s\n gives %s %v\n want  %s", query, got, err, want)
		}
	}
}

func TestSelectNamesFiltersAndOrders(t *testing.T) {
	expectAnswers(t, "params: {least: 2, who: \"x' OR 1=1 --\", ids: [1, 3]}\n", `
		select ID, qty * price AS total, total + 1 more FROM Orders o WHERE o.qty >= :least ORDER BY total DESC;
			ID,total,more;1,20.00,21.00;5,12.00,13.00;3,5.00,6.00
		SELECT * EXCEPT (city), upper( name ), CAST(id AS string) || :who AS w FROM customers WHERE id IN (:ids) AND name <> :who
			id,name,upper( name ),w;1,Ann,ANN,1x' OR 1=1 --;3,Cy,CY,3x' OR 1=1 --
		SELECT id FROM orders ORDER BY qty NULLS LAST, 1 LIMIT :least OFFSET 1
			id;4;1
		SELECT id FROM orders LIMIT 2 OFFSET 3
			id;4;5
		SELECT id FROM orders LIMIT 0
			id
		SELECT DISTINCT customer % 2 AS odd FROM orders ORDER BY customer % 2 DESC
			odd;1;0;""
		SELECT qty AS id FROM orders WHERE id < 4 ORDER BY id
			id;0;2;5
		SELECT 1 + 1 AS two, 'a$${b}\\' AS t
			two,t;2,a${b}\
		SELECT * FROM VALUES (1, 'a'), (2.5, NULL) AS v(n, s) ORDER BY ALL DESC
			n,s;2.5,;1.0,a
		SELECT s.*, s.name AS again FROM (SELECT struct(id, name) AS s FROM customers) WHERE s.id = 2
			id,name,again;2,Bo,Bo
		SELECT array_join(transform(array(1, 2), id -> id + c.id), '-') AS l FROM customers c WHERE id = 3
			l;4-5
		WITH orders AS (SELECT id * 10 AS id FROM orders), b (n) AS (SELECT id FROM orders) SELECT max(n) FROM b
			max(n);60
		SELECT id FROM orders WHERE (customer, qty) IN ((1, 5), (2, 0)) /* rows */ -- of values
			id;2;3`)
}

func TestGroupsAndSubtotals(t *testing.T) {
	expectAnswers(t, "", `
		SELECT customer, count(*) n, sum(qty) + 1 AS qty FROM orders GROUP BY 1 HAVING qty > 2 AND sum(qty) < 9 ORDER BY max(id)
			customer,n,qty;1,2,8;,1,4
		SELECT qty > 1 AS many, round(avg(price), 1) mean FROM orders GROUP BY ALL ORDER BY many
			many,mean;,3.0;false,4.9;true,5.0
		SELECT count(*) n, sum(qty) total FROM orders WHERE id > 9
			n,total;0,
		SELECT customer, grouping(customer) g, sum(customer) s FROM orders WHERE id > 3 GROUP BY ROLLUP (customer) ORDER BY g, 1
			customer,g,s;,0,;2,0,2;9,0,9;,1,11
		SELECT id, city, grouping_id() g, count(*) n FROM customers WHERE id = 1 GROUP BY id, city WITH CUBE ORDER BY g
			id,city,g,n;1,Oslo,0,1;1,,1,1;,Oslo,2,1;,,3,1
		SELECT city, id, count(*) n FROM customers WHERE id < 3 GROUP BY GROUPING SETS ((city), (id), ()) ORDER BY 1, 2
			city,id,n;,,2;,1,1;,2,1;Oslo,,1;Rome,,1
		SELECT string_agg(name, '+' ORDER BY id DESC) s, percentile_cont(0.25) WITHIN GROUP (ORDER BY id) p FROM customers
			s,p;Cy+Bo+Ann,1.5
		SELECT window.start, hour(window_end) h, count(*) n FROM orders GROUP BY window(ts, '5 minutes')
			start,h,n;2026-01-05T09:00:00Z,9,4;2026-01-05T09:10:00Z,9,2
		SELECT minute(w.end) m, n FROM (SELECT window(ts, '10 minutes') AS w, count(*) n FROM orders GROUP BY w)
			m,n;10,4;20,2
		SELECT minute(window_start) m, count(*) n FROM orders WHERE id < 5 GROUP BY window(ts, INTERVAL 2 MINUTES, '1 minute')
			m,n;59,2;0,3;1,2;2,1
		SELECT customer, second(session_window.end) s, count(*) n FROM orders WHERE id < 5 GROUP BY session_window(ts, '1 minute'), 1
			customer,s,n;1,50,2;2,0,1;2,30,1`)
}

func TestRowsTurnIntoColumnsAndBack(t *testing.T) {
	expectAnswers(t, "", `
		SELECT * FROM (SELECT qty > 1 AS many, customer, price
		  FROM orders WHERE qty >= 0) PIVOT (sum(price) FOR customer IN (1 AS ann, 2, NULL))
			many,ann,2,null;true,11.00,,4.00;false,,9.75,
		SELECT * FROM (SELECT city, id FROM customers) PIVOT (count(*) AS n, max(id) top FOR city IN ('Oslo', 'Bern'))
			Oslo_n,Oslo_top,Bern_n,Bern_top;1,1,,
		SELECT * FROM customers UNPIVOT (value FOR what IN (name, city AS town)) WHERE id > 1
			id,what,value;2,name,Bo;2,town,Rome;3,name,Cy
		SELECT what, v FROM orders UNPIVOT INCLUDE NULLS (v FOR what IN (qty, price)) WHERE id = 6
			what,v;qty,;price,3.00
		SELECT id, explode(sequence(2, id)) AS n FROM customers WHERE id > 1 ORDER BY n DESC, id
			id,n;3,3;2,2;3,2
		SELECT id, posexplode_outer(split(city, 's')) FROM customers WHERE id <> 2
			id,pos,col;1,0,O;1,1,lo;3,,
		SELECT id, t.part FROM customers LATERAL VIEW OUTER explode(split(city, 'o')) t AS part WHERE id > 1
			id,part;2,R;2,me;3,
		SELECT name, n FROM customers, unnest(array(1, 3)) AS t(n) WHERE n = id
			name,n;Ann,1;Cy,3`)
}

func TestSetOperations(t *testing.T) {
	expectAnswers(t, "", `
		SELECT id FROM customers UNION SELECT customer FROM orders UNION ALL SELECT NULL ORDER BY id DESC
			id;9;3;2;1;"";""
		SELECT customer FROM orders EXCEPT ALL SELECT id FROM customers ORDER BY 1
			customer;"";1;2;9
		SELECT 7 AS n UNION SELECT customer FROM orders INTERSECT (SELECT id FROM customers UNION SELECT NULL) ORDER BY n
			n;"";1;2;7
		(SELECT id FROM orders ORDER BY price LIMIT 1) UNION ALL (SELECT id FROM orders ORDER BY price DESC LIMIT 1) ORDER BY 1
			id;1;3`)
}

func TestWindowFunctions(t *testing.T) {
	expectAnswers(t, "", `
		SELECT id, sum(qty) OVER w s, lag(id) OVER w l
		  FROM orders WHERE customer < 3 WINDOW w AS (PARTITION BY customer ORDER BY ts) ORDER BY id
			id,s,l;1,2,;2,1,4;3,7,1;4,1,
		SELECT id FROM orders QUALIFY row_number() OVER (PARTITION BY customer ORDER BY price DESC) = 1 AND id < 6 ORDER BY id
			id;1;4;5
		SELECT customer, rank() OVER (ORDER BY sum(qty) DESC) r, sum(sum(qty)) OVER () t
		  FROM orders GROUP BY 1 QUALIFY r < 3 ORDER BY r
			customer,r,t;1,1,11;,2,11
		SELECT count(*) OVER (ORDER BY ts RANGE BETWEEN INTERVAL 1 MINUTE PRECEDING AND CURRENT ROW) n FROM orders ORDER BY ts
			n;1;2;3;1;1;2`)
}

func TestJoins(t *testing.T) {
	expectAnswers(t, "", `
		SELECT o.id, name FROM orders o JOIN customers c ON o.customer = c.id AND qty > c.id ORDER BY 1
			id,name;1,Ann;3,Ann
		SELECT id, name, qty FROM customers FULL JOIN (SELECT customer id, qty FROM orders WHERE id > 3) USING (id) ORDER BY id
			id,name,qty;,,3;1,Ann,;2,Bo,1;3,Cy,;9,,
		SELECT * FROM (SELECT qty, id FROM orders WHERE id = 2) NATURAL JOIN customers
			id,qty,name,city;2,0,Bo,Rome
		SELECT name FROM customers c LEFT ANTI JOIN orders ON customer = c.id
			name;Cy
		SELECT count(*) n FROM orders a, orders b, customers WHERE a.customer <=> b.customer
			n;30
		SELECT count(*) n FROM customers a, customers b RIGHT JOIN orders ON a.id = customer AND b.id = qty
			n;6
		SELECT o.id, v.rate FROM orders o ASOF LEFT JOIN (VALUES (2, 'low'), (5, 'high')) v(least, rate) ON v.least <= qty ORDER BY 1
			id,rate;1,low;2,;3,high;4,;5,low;6,
		SELECT a.id, b.id AS before FROM orders a ASOF JOIN orders b ON a.customer = b.customer AND a.ts > b.ts ORDER BY 1
			id,before;2,4;3,1`)
}

func TestSubqueries(t *testing.T) {
	expectAnswers(t, "", `
		SELECT name, (SELECT count(*) FROM orders WHERE customer = c.id) n FROM customers c ORDER BY 1
			name,n;Ann,2;Bo,2;Cy,0
		SELECT name, (SELECT price FROM orders WHERE customer = c.id ORDER BY ts DESC LIMIT 1) latest FROM customers c ORDER BY 1
			name,latest;Ann,1.00;Bo,2.50;Cy,
		SELECT (SELECT max(id) FROM orders WHERE customer = c.id + 0) a, (SELECT sum(id) FROM orders WHERE qty = c.id) b
		  FROM customers c WHERE city = 'Rome'
			a,b;4,1
		SELECT id FROM customers WHERE id NOT IN (SELECT customer FROM orders)
			id
		SELECT id, id IN (SELECT customer FROM orders) a, id IN (SELECT qty FROM orders WHERE customer = c.id) b
		  FROM customers c ORDER BY 1
			id,a,b;1,true,false;2,true,false;3,,false
		SELECT id FROM customers c WHERE city = 'Rome' OR NOT EXISTS (SELECT * FROM orders WHERE customer = c.id) ORDER BY 1
			id;2;3
		SELECT customer FROM orders o GROUP BY 1 HAVING count(*) > (SELECT max(id) FROM customers WHERE id = o.customer)
			customer;1
		SELECT id FROM orders WHERE (customer, qty) IN (SELECT id, id + 1 FROM customers) AND price > ((SELECT min(price)
		  FROM orders) + 1)
			id;1`)
}

func TestNoNameIsMistakenForAnother(t *testing.T) {
	const odd = "(SELECT -id AS `0`, id AS `with`, 7 AS `a + b`, id AS a, 1 AS b, -id AS `a desc`, name AS `x.``$${y}`, " +
		"id AS x__ FROM customers)"
	f := newShop(t)
	for query, want := range map[string]string{
		"SELECT `0` FROM odd LIMIT 2":                                           "0;-1;-2",
		"SELECT a + b AS s, max(`a + b`) AS m FROM odd GROUP BY a + b":          "s,m;2,7;3,7;4,7",
		"SELECT `a desc` FROM odd ORDER BY a DESC":                              "a desc;-3;-2;-1",
		"SELECT r.`x.``$${y}` FROM odd l JOIN odd r ON l.`with` + 1 < r.`with`": "x.`${y};Cy",
		"SELECT transform(array(5), x -> x + x__)[0] AS n FROM odd":             "n;6;7;8",
	} {
		if got, err := f.ask("", "WITH odd AS "+odd+" "+query); got != want {
			t.Errorf("%s gives %s %v, want %s", query, got, err, want)
		}
	}
}

func TestAnInputMayHaveAColumnCalledWith(t *testing.T) {
	f := newFolder(t)
	job := "components:\n  t: {type: generate, rows: 2, columns: {with: n}}\n" +
		queryEntry("SELECT a.with, b.with AS other FROM t a JOIN t b ON a.with < b.with")
	must.Get(f.run(job+"  out: {type: file_output, from: q, path: out.csv}\n", executor.Options{}))
	if got := f.read("out.csv"); got != "with,other\n0,1\n" {
		t.Errorf("got %s", got)
	}
}

func TestEachRandomValueIsItsOwn(t *testing.T) {
	expectAnswers(t, "", `
		SELECT r = sort_array(r) AS sorted FROM (SELECT collect_list(b) r FROM (SELECT rand() a, rand() b
		  FROM orders, orders ORDER BY b))
			sorted;true`)
}

func TestASubqueryMayCompareInAnyWay(t *testing.T) {
	expectAnswers(t, "", `
		SELECT id, (SELECT count(*) FROM orders WHERE qty > o.qty) AS larger FROM orders o ORDER BY id
			id,larger;1,2;2,4;3,0;4,3;5,1;6,0
		SELECT id, (SELECT id FROM orders WHERE customer = o.customer AND ts < o.ts ORDER BY ts DESC LIMIT 1) AS previous
		  FROM orders o WHERE id < 5 ORDER BY id
			id,previous;1,;2,4;3,1;4,
		SELECT id FROM orders o WHERE id = 5 OR EXISTS (SELECT 1 FROM customers WHERE id > o.qty OR o.qty IS NULL) ORDER BY id
			id;1;2;4;5;6
		SELECT id, city IN (SELECT city FROM customers WHERE id >= c.id + 1) AS again FROM customers c ORDER BY id
			id,again;1,;2,;3,false`)
}

func TestSparksOtherSpellings(t *testing.T) {
	expectAnswers(t, "", `
		SELECT percentile_approx(price, 0.5) m, array_join(approx_percentile(qty, array(0, 0.4, 0.41, 1), 100), '|') l FROM orders
			m,l;3.00,0|1|2|5
		SELECT percentile_disc(0.2) WITHIN GROUP (ORDER BY qty DESC) AS top, percentile_approx(qty, 1) FILTER (WHERE id = 6) AS no
		  FROM orders
			top,no;5,
		SELECT DISTINCT percentile_cont(0.5) WITHIN GROUP (ORDER BY id) OVER () a, percentile_approx(id, 0.5) OVER () b FROM orders
			a,b;3.5,3
		SELECT any(qty > 4) a, some(qty > 5) s, last(qty IGNORE NULLS) l FROM orders
			a,s,l;true,false,3
		SELECT id, stack(2, 'name', name, 'city') AS (k, v) FROM customers WHERE id = 1
			id,k,v;1,name,Ann;1,city,
		SELECT id, a FROM customers LATERAL VIEW OUTER inline(filter(array(struct(id AS a)), s -> s.a > 2)) t WHERE id > 1
			id,a;2,;3,3
		SELECT r.id, count(*) AS n FROM range(1, 8, 3) r, range(2) GROUP BY 1 ORDER BY 1
			id,n;1,2;4,2;7,2
		SELECT struct(*).name AS a, struct(c.*).city AS b FROM customers c WHERE id = 2
			a,b;Bo,Rome`)
	expectFaults(t, shop, `
		SELECT customer, ¡summ(qty) FROM orders GROUP BY 1
			did you mean "sum"
		SELECT ¡percentile_approx(qty, 0.5) OVER (ORDER BY id) FROM orders
			whole partition
		SELECT ¡percentile_approx(DISTINCT qty, 0.5) FROM orders
			write percentile_approx(value, 0.5)
		SELECT ¡stack(3, id) FROM orders
			at least as many values
		SELECT * FROM ¡range(1, 5, 0)
			at least 1`)
}

func TestASequenceOfTimes(t *testing.T) {
	expectAnswers(t, "", `
		SELECT explode(sequence(DATE '2024-01-31', DATE '2024-04-29', INTERVAL 1 MONTH)) AS d
			d;2024-01-31;2024-02-29;2024-03-31
		SELECT explode(sequence(DATE '2024-03-01', DATE '2024-02-28')) AS d
			d;2024-03-01;2024-02-29;2024-02-28
		SELECT size(sequence(DATE '2023-01-01', DATE '2053-01-01', INTERVAL 1 MONTH)) AS n
			n;361
		SELECT size(sequence(TIMESTAMP '2026-01-05 09:00:10', ts, INTERVAL 20 SECONDS)) AS n FROM orders WHERE id < 4
			n;1;8;3`)
}
