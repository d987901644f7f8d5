package tests

import (
	"archive/zip"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"testing"
)

// testBook is a workbook. Its styles are 1 date, 2 date and time, 3 time, 4 duration, 5 postal code and 6 money.
type testBook struct {
	// sheets has the attributes of each sheet's tag and the content of its root, in turn.
	sheets             []string
	properties, shared string
}

func (b testBook) file(t testing.TB) string {
	const relation = `<Relationship Id="%s" Type="http://example.test/%s" Target="%s"/>`
	related := fmt.Sprintf(relation+relation, "a", "styles", "styles.xml", "b", "sharedStrings", "/xl/strings.xml")
	var list string
	var parts []string
	for sheet := range slices.Chunk(b.sheets, 2) {
		id := fmt.Sprint("s", len(parts))
		list, related = list+fmt.Sprintf(`<sheet %s r:id="%s"/>`, sheet[0], id), related+fmt.Sprintf(relation, id, "worksheet", id+".xml")
		parts = append(parts, "xl/"+id+".xml", `<?xml version="1.0"?><worksheet>`+sheet[1]+"</worksheet>")
	}
	return zipOf(t, append(parts,
		"_rels/.rels", "<Relationships>"+fmt.Sprintf(relation, "a", "officeDocument", "xl/workbook.xml")+"</Relationships>",
		"xl/_rels/workbook.xml.rels", "<Relationships>"+related+"</Relationships>",
		"xl/workbook.xml", "<workbook><workbookPr "+b.properties+"/><sheets>"+list+"</sheets></workbook>",
		"xl/strings.xml", "<sst>"+b.shared+"</sst>",
		"xl/styles.xml", `<styleSheet><numFmts><numFmt numFmtId="164" formatCode="[$-409]d\.m\.yyyy h:mm"/>
			<numFmt numFmtId="165" formatCode="00000"/><numFmt numFmtId="166" formatCode="0.00&quot; days&quot;;[Red]0"/></numFmts>
			<cellStyleXfs><xf numFmtId="14"/></cellStyleXfs><cellXfs><xf numFmtId="0"/><xf numFmtId="14"/><xf numFmtId="164"/>
			<xf numFmtId="20"/><xf numFmtId="46"/><xf numFmtId="165"/><xf numFmtId="166"/></cellXfs></styleSheet>`)...)
}

// sheetOf takes rows with bars between their cells. A cell is a number, XML or text.
func sheetOf(rows ...string) string {
	var sheet strings.Builder
	for _, row := range rows {
		sheet.WriteString("<row>")
		for cell := range strings.SplitSeq(row, "|") {
			switch {
			case cell == "":
				sheet.WriteString(`<c s="1"/>`)
			case cell[0] == '<':
				sheet.WriteString(cell)
			case strings.Trim(cell, "0123456789.-E") == "":
				sheet.WriteString("<c><v>" + cell + "</v></c>")
			default:
				sheet.WriteString(`<c t="inlineStr"><is><t>` + cell + "</t></is></c>")
			}
		}
		sheet.WriteString("</row>\n")
	}
	return "<sheetData>" + sheet.String() + "</sheetData>"
}

func styled(style int, number string) string {
	return fmt.Sprintf(`<c s="%d"><v>%s</v></c>`, style, number)
}

func merged(ranges ...string) string {
	return `<mergeCells><mergeCell ref="` + strings.Join(ranges, `"/><mergeCell ref="`) + `"/></mergeCells>`
}

func (w *workspace) writeSheet(content string) string {
	return w.write("in.xlsx", testBook{sheets: []string{`name="Data"`, content}}.file(w.t))
}

func TestACellIsReadAsExcelShowsIt(t *testing.T) {
	w := newWorkspace(t)
	cases := []struct{ cell, column, want string }{
		{"0.30000000000000004", "decimal(8,2)", "0.30"},
		{"0.30000000000000004", "string", "0.3"},
		{"0.30000000000000004", "double", "0.30000000000000004"},
		{"6.9999999999999991", "long", "7"},
		{"1.1E-2", "decimal(4,3)", "0.011"},
		{"1.23456789012346E17", "long", "123456789012346000"},
		{"9007199254740993", "long", "9007199254740993"},
		{styled(5, "1234"), "string", "01234"},
		{styled(6, "2.5"), "string", "2.5"},
		{styled(1, "45717"), "date", "2025-03-01"},
		{styled(1, "59"), "date", "1900-02-28"},
		{styled(1, "61"), "string", "1900-03-01"},
		{styled(2, "45717.354166666664"), "timestamp_ntz", "2025-03-01T08:30:00"},
		{styled(2, "45717.354166666664"), "timestamp", "2025-03-01T07:30:00Z"},
		{styled(3, "0.75"), "string", "18:00:00"},
		{styled(4, "1.5"), "string", "36:00:00"},
		{`<c t="d"><v>2025-03-01T00:00:00</v></c>`, "date", "2025-03-01"},
		{`<c t="b"><v>1</v></c>`, "boolean", "true"},
		{`<c><f>1+1</f><v>2</v></c>`, "int", "2"},
		{`<c t="str"><f>A1</f><v>a&amp;b</v></c>`, "string", "a&b"},
		{`<c t="str"><f>""</f><v></v></c>`, "long", ""},
		{`<c t="s"><v>1</v></c>`, "string", "bold\x01_x0041_😀"},
		{" 1.234,50 ", "double", "1234.5"},
		{"31/01/2025", "date", "2025-01-31"},
	}
	var names, cells, columns, want []string
	for i, c := range cases {
		names, cells, want = append(names, fmt.Sprint("c", i)), append(cells, c.cell), append(want, c.want)
		columns = append(columns, fmt.Sprintf("c%d: %q", i, c.column))
	}
	w.write("in.xlsx", testBook{
		sheets: []string{`name="Data"`, sheetOf(strings.Join(names, "|"), strings.Join(cells, "|"))},
		shared: `<si><t/></si><si><r><rPr><b/></rPr><t>bold</t></r><r><t>_x0001__x005F_x0041__xD83D__xDE00_</t></r><rPh><t>x</t></rPh></si>`,
	}.file(t))
	w.through("path: in.xlsx, schema: {"+strings.Join(columns, ", ")+"}", "  last: {type: filter, from: in, where: true}\ntimezone: Europe/Berlin").
		prints(strings.Join(want, ",") + "\n")

	w.write("in.xlsx", testBook{sheets: []string{`name="Data"`, sheetOf("d", styled(1, "44255"))}, properties: `date1904="1"`}.file(t))
	w.through("path: in.xlsx, schema: {d: date}", "").prints("2025-03-01\n")
}

func TestABadCellIsARejectWithItsPlace(t *testing.T) {
	w := newWorkspace(t)
	bad := []struct{ row, place, message string }{
		{`1|<c t="e"><f>1/0</f><v>#DIV/0!</v></c>`, "Data!B3", `"1,#DIV/0!"`},
		{`1|<c><f>1+1</f><v/></c>`, "Data!B4", "no stored result"},
		{"1.5", "Data!A5", "column id"},
		{styled(1, "45717"), "Data!A6", "2025-03-01"},
		{"1||45717", "Data!C7", "plain number"},
		{"1||" + styled(1, "60"), "Data!C8", "none in Excel's calendar"},
		{"1||" + styled(2, "45717.5"), "Data!C9", "12:00"},
		{"1||01/02/2025", "Data!C10", "date_format"},
	}
	rows := []string{"id|s|d|other", `1|a||<c t="e"><v>#REF!</v></c>`}
	for _, c := range bad {
		rows = append(rows, c.row)
	}
	w.writeSheet(sheetOf(rows...))
	w.through("path: in.xlsx, schema: {id: long, s: string, d: date}",
		"  last: {type: filter, from: in, where: true}\n  bad: {type: file_output, from: in.reject, path: bad.jsonl}").prints("1,a,\n")
	rejects := w.lines("bad.jsonl")
	if len(rejects) != len(bad) {
		t.Fatalf("rejected %q", rejects)
	}
	for i, c := range bad {
		if !strings.Contains(rejects[i], "in.xlsx:"+c.place+`"`) || !strings.Contains(rejects[i], c.message) {
			t.Errorf("%s lacks %s or %s", rejects[i], c.place, c.message)
		}
	}
}

func TestSheetsAsPeopleLayThemOut(t *testing.T) {
	w := newWorkspace(t)
	const header, a, b = "Region|Q1 Units|Q1 Price", "North|1|2.5", "South|3|"
	for name, c := range map[string]struct{ sheet, options string }{
		"plain":        {sheetOf(header, a, b), ""},
		"empty rows":   {sheetOf("", header, "||", a, " ", b, "", ""), ""},
		"title":        {sheetOf("Sales", "Made by|Ann", "", header, a, b) + merged("A1:C1"), ""},
		"merged title": {sheetOf("Sales", header, a, b) + merged("A1:C1"), ""},
		"indented":     {sheetOf("", "|"+header, "|"+a+"||a note", "|"+b, "|||||another"), ""},
		"two rows":     {sheetOf("Sales", "Region|Q1", "|Units|Price", a, b) + merged("A1:C1", "A2:A3", "B2:C2"), ""},
		"group only":   {sheetOf("|Q1", "Region|Units|Price", a, b) + merged("B1:C1"), ""},
		"tall header":  {sheetOf(header, "", a, b) + merged("A1:A2", "B1:B2", "C1:C2"), ""},
		"total":        {sheetOf(header, a, b, "", "Total|4|2.5", ""), ", skip_footer: 1"},
		"range":        {sheetOf("x|x", "x|"+header+"|x", "x|"+a, "x|"+b, "x|y|z"), ", range: 'B2:D4'"},
		"no header":    {sheetOf(a, b), ", header: false"},
		"skipped":      {sheetOf("Sales", "a|a|a", a, b), ", skip_rows: 1, header: skip"},
		"prefixes":     {strings.NewReplacer("</", "</x:", "<", "<x:").Replace(sheetOf(header, a, b)), ""},
	} {
		w.writeSheet(c.sheet)
		ran := w.through("path: in.xlsx, schema: {region: string, q1_units: long, q1_price: double}"+c.options, "")
		if ran.code != 0 || ran.stdout != "North,1,2.5\nSouth,3,\n" {
			t.Errorf("%s: got %q and %s", name, ran.stdout, ran.stderr)
		}
	}
	w.writeSheet(sheetOf(a, header, b))
	w.through("path: in.xlsx, schema: {region: string, q1_units: long}", "").expect(1, "row 1 looks like data", "skip_rows: 1")
	w.through("path: in.xlsx, schema: {region: string, units: long}", "").expect(1, `sheet "Data"`, `no column "units"`)
	w.through("path: in.xlsx, schema: {s: string}, header: false", "").expect(1, "a value beyond them")
	w.through("path: in.xlsx, schema: {s: string}, range: 'C1:A2'", "").expect(2, "is not a range")
}

func TestSheetChoosesByNameNumberOrAll(t *testing.T) {
	w := newWorkspace(t)
	w.write("in.xlsx", testBook{sheets: []string{
		`name="Lists" state="hidden"`, sheetOf("n", "0"), `name="R&amp;D"`, sheetOf("n", "1"),
		`name="2025"`, sheetOf("Title", "x|n", "|2"), `name="Empty"`, "<sheetData/>",
	}}.file(t))
	const input = "path: in.xlsx, schema: {n: long}, metadata: {tab: sheet, row: line}"
	for sheet, want := range map[string]string{
		"": "1,R&D,2\n", ", sheet: lists": "0,Lists,2\n", ", sheet: 2": "2,2025,3\n", ", sheet: 2025": "2,2025,3\n",
		", sheet: all": "1,R&D,2\n2,2025,3\n",
	} {
		w.through(input+sheet, "").prints(want)
	}
	w.through(input+", sheet: Sales", "").expect(1, `no sheet "Sales"`, `"R&D"`)
}

func TestALargeSheetIsReadWholeOrNotAtAll(t *testing.T) {
	w := newWorkspace(t)
	rows := []string{"n|s"}
	var want, shared strings.Builder
	for i := range 40_000 {
		rows = append(rows, fmt.Sprintf(`%d|<c t="s"><v>%[1]d</v></c>`, i))
		fmt.Fprintf(&shared, "<si><t>text %d</t></si>", i)
		fmt.Fprintf(&want, "%d,text %[1]d,%d\n", i, i+2)
	}
	sheet := sheetOf(rows...)
	write := func(sheet string) {
		w.write("in.xlsx", testBook{sheets: []string{`name="Data"`, sheet}, shared: shared.String()}.file(t))
	}
	const input = "path: in.xlsx, schema: {n: long, s: string}, metadata: {row: line}"
	write(sheet)
	if ran := w.through(input, "").expect(0); ran.stdout != want.String() {
		t.Errorf("read %d bytes, want %d", len(ran.stdout), want.Len())
	}
	whole := w.read("in.xlsx")
	write(sheet[:strings.LastIndex(sheet, "<row>")])
	w.through(input, "").expect(1, "cut short")
	write(strings.Replace(sheet, "<v>39999</v></c></row>", "<v>40000</v></c></row>", 1))
	w.through(input, "").expect(1, "B40001", "shared string")
	for file, message := range map[string]string{
		whole[:len(whole)/2]: "cut short", strings.Replace(whole, "<v>777<", "<v>778<", 1): "checksum",
		"\xd0\xcf\x11\xe0....": "--convert-to xlsx", "n,s\n1,a\n": "format: csv", zipClaiming(t, "xl/a.xml", 2<<30): "past the limit",
	} {
		w.write("in.xlsx", file)
		w.through(input, "").expect(1, message)
	}
	w.through("path: in.xls, schema: {n: long}", "").expect(2, "--convert-to xlsx")
}

func (w *workspace) sheetXML(name string) string {
	w.t.Helper()
	book, err := zip.OpenReader(w.path(name))
	if err != nil {
		w.t.Fatal(err)
	}
	defer book.Close()
	part, err := book.Open("xl/worksheets/sheet1.xml")
	if err != nil {
		w.t.Fatal(err)
	}
	text, err := io.ReadAll(part)
	if err != nil {
		w.t.Fatal(err)
	}
	return string(text)
}

func TestAWrittenWorkbookChangesNoValue(t *testing.T) {
	w := newWorkspace(t)
	const columns = "schema: {n: long, m: 'decimal(20,2)', x: double, s: string, ok: boolean, d: date, at: timestamp, local: timestamp_ntz}"
	const rows = `-123456789012345,12.50,0.30000000000000004,=1+1,true,2025-03-01,2025-10-26T00:30:00Z,2025-03-01T08:30:00.123
1234567890123456,123456789012345.67,NaN," <a&b>` + "\r\n\x01\uffff_x0041_ _x0041\x02" + `",false,1899-12-31,2025-10-26T01:30:00Z,2025-03-01T08:30:00.000001
,,,"",,9999-12-31,,
`
	w.write("in.csv", rows+"1,,,"+strings.Repeat("😀", 16384)+",,,,\n")
	for path, made := range map[string]string{"out.xlsx": "out.xlsx", "{{if(n = 7, 'b', 'a')}}.xlsx": "a.xlsx"} {
		w.run(w.write("job.yaml", fmt.Sprintf(`timezone: Europe/Berlin
components:
  in: {type: file_input, path: in.csv, header: false, %s}
  out: {type: file_output, from: in, path: %q}
  bad: {type: file_output, from: out.reject, path: bad.jsonl}`, columns, path))).expect(0)
		if rejects := w.lines("bad.jsonl"); len(rejects) != 1 || !strings.Contains(rejects[0], "32768 characters") {
			t.Errorf("%d rejects", len(rejects))
		}
		const zone = "  last: {type: filter, from: in, where: true}\ntimezone: Europe/Berlin"
		w.through("path: "+made+", "+columns, zone).prints(w.through("path: "+w.write("good.csv", rows)+", header: false, "+columns, zone).stdout)
	}
	sheet := w.sheetXML("out.xlsx")
	for _, part := range []string{
		"<v>-123456789012345</v>", "<t>1234567890123456</t>", "<v>12.50</v>", "<t>123456789012345.67</t>", "<t>=1+1</t>", `t="b"><v>1<`,
		"<v>45717</v>", "<t>1899-12-31</t>", "<v>45956.1041666", "<t>2025-10-26T01:30:00Z</t>", `<col min="1" max="1" width="18"`,
	} {
		if !strings.Contains(sheet, part) {
			t.Errorf("the sheet lacks %s", part)
		}
	}
}

func TestMoreRowsThanASheetHoldsFailTheRun(t *testing.T) {
	w := newWorkspace(t)
	w.run(w.write("job.yaml", `components:
  in: {type: generate, rows: 1048576, columns: {n: "CAST(NULL AS long)"}}
  out: {type: file_output, from: in, path: out.xlsx}`)).expect(1, "at most 1,048,576 rows")
	if _, err := os.Stat(w.path("out.xlsx")); err == nil {
		t.Error("a part of the rows was published")
	}
}

func TestSeveralOutputsAreSheetsOfOneWorkbook(t *testing.T) {
	w := newWorkspace(t)
	w.write("a.csv", "n\n1\n")
	w.write("b.csv", "s\nx\n")
	job := func(second string) string {
		return w.write("job.yaml", `components:
  a: {type: file_input, path: a.csv, schema: {n: long}}
  b: {type: file_input, path: b.csv, schema: {s: string}}
  numbers: {type: file_output, from: a, path: out/book.xlsx, sheet: Numbers}
  bad: {type: file_output, from: a.reject, path: out/book.xlsx, sheet: Rejects}
  words: {type: file_output, from: b, path: out/book.xlsx`+second+"}")
	}
	w.run(job(", sheet: A&B")).expect(0)
	check := func() {
		t.Helper()
		w.through("path: out/book.xlsx, schema: {n: long}", "").prints("1\n")
		w.through("path: out/book.xlsx, sheet: 3, schema: {s: string}, metadata: {tab: sheet}", "").prints("x,A&B\n")
		if files, _ := os.ReadDir(w.path("out")); len(files) != 1 {
			t.Errorf("the folder has %v", files)
		}
	}
	check()
	w.write("a.csv", "n\n2\n")
	w.write("b.csv", "other\nx\n")
	w.run(job(", sheet: A&B")).expect(1)
	check()
	w.write("b.csv", "s\n")
	w.run(job(", sheet: A&B")).expect(1, "allow_empty")
	check()
	w.run(job(", sheet: numbers")).expect(2, "a sheet of its own")
	w.run(job(", sheet: a/b")).expect(2, "no sheet named")
}

func TestAnInferredExcelJobLosesNothing(t *testing.T) {
	w := newWorkspace(t)
	day, at := styled(1, "45717"), styled(2, "45717.5")
	for name, c := range map[string]struct{ sheet, rows string }{
		"types": {
			sheetOf("n|x|d|at|zip|code|t", "1|0.5|"+day+"|"+day+"|"+styled(5, "1234")+"|7 |"+styled(3, "0.5"), "2|1||"+at),
			`{"n":1,"x":0.5,"d":"2025-03-01","at":"2025-03-01T00:00:00","zip":"01234","code":"7 ","t":"12:00:00"} ` +
				`{"n":2,"x":1.0,"d":null,"at":"2025-03-01T12:00:00","zip":null,"code":null,"t":null}`,
		},
		"title and total": {sheetOf("Sales", "By|Ann", "", "|a|b|c", "|x|1|2", "|y|3|4", "|Total|4|6"), `{"a":"x","b":1,"c":2} {"a":"y","b":3,"c":4}`},
		"merged":          {sheetOf("k|Q1", "|a|b", "x|1|2") + merged("A1:A2", "B1:C1"), `{"k":"x","Q1 a":1,"Q1 b":2}`},
		"no header":       {sheetOf("|x|1", "|y|2"), `{"column_1":"x","column_2":1} {"column_1":"y","column_2":2}`},
		"unnamed":         {sheetOf("|n|n", "x|1|2", "y|3|4"), `{"column_1":"x","n":1,"n_3":2} {"column_1":"y","n":3,"n_3":4}`},
		"years":           {sheetOf("land|2023|2024", "Peru|7|8"), `{"land":"Peru","2023":7,"2024":8}`},
	} {
		job := w.run("infer", w.writeSheet(c.sheet)).expect(0).stdout
		ran := w.run(w.write("job.yaml", job))
		if got := strings.ReplaceAll(strings.TrimSpace(ran.stdout), "\n", " "); got != c.rows || ran.code != 0 {
			t.Errorf("%s: got %s%s from\n%s", name, got, ran.stderr, job)
		}
	}
}

func TestZipsAndWorkbooksOnS3(t *testing.T) {
	s, w := startS3(t), newWorkspace(t)
	s.put("in/a.zip", zipOf(t, "a.xlsx", testBook{sheets: []string{`name="Data"`, sheetOf("n", "1")}}.file(t), "b.csv", "n\n2\n"))
	w.run(s.job(w, `path: "@/in/*.zip", schema: {n: long}`, `path: "@/out/book.xlsx", sheet: A}
  again: {type: file_output, from: in, connection: far, path: "@/out/book.xlsx", sheet: B`)).expect(0)
	w.write("book.xlsx", s.rows("out"))
	w.through("path: book.xlsx, sheet: all, schema: {n: long}, metadata: {tab: sheet}", "").prints("1,A\n2,A\n1,B\n2,B\n")
}
