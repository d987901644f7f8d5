package xlsx

import (
	"archive/zip"
	"bytes"
	"io"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/apache/arrow/go/v15/arrow"

	"github.com/jobrun/jobrun/internal/codec"
	rt "github.com/jobrun/jobrun/internal/codec/roundtrip"
	"github.com/jobrun/jobrun/internal/must"
)

const (
	sampleStrings = `<sst><si><t>id</t></si><si><r><t>na</t></r><r><t>me</t></r></si><si><t>a_x000A_b</t></si></sst>`
	sampleStyles  = `<styleSheet><numFmts><numFmt numFmtId="164" formatCode="yyyy\-mm\-dd"/></numFmts>` +
		`<cellXfs><xf numFmtId="0"/><xf numFmtId="164"/></cellXfs></styleSheet>`
	sampleSheet = `<worksheet><sheetData><row r="1"><c r="A1" t="inlineStr"><is><t>Title</t></is></c></row>` +
		`<row r="3"><c t="s"><v>0</v></c><c t="s"><v>1</v></c><c t="str"><f>x</f><v>day</v></c></row>` +
		`<row><c><v>1</v></c><c t="s"><v>2</v></c><c s="1"><v>45292</v></c></row>` +
		`<row><c t="e"><v>#N/A</v></c><c t="b"><v>1</v></c></row>` +
		`</sheetData><mergeCells><mergeCell ref="A1:C1"/></mergeCells></worksheet>`
	sampleColumns = "id: long, name: string, day: date"
)

func section(content []byte) *io.SectionReader {
	return io.NewSectionReader(bytes.NewReader(content), 0, int64(len(content)))
}

// bookOf wraps the parts that have the cells, since changes to a whole archive would only ever break its checksums.
func bookOf(sheet, shared, styles string) *io.SectionReader {
	parts := map[string]string{
		"_rels/.rels": `<Relationships><Relationship Id="a" Type="x/officeDocument" Target="book.xml"/></Relationships>`,
		"_rels/book.xml.rels": `<Relationships><Relationship Id="a" Type="x/worksheet" Target="sheet.xml"/>` +
			`<Relationship Id="b" Type="x/sharedStrings" Target="shared.xml"/>` +
			`<Relationship Id="c" Type="x/styles" Target="styles.xml"/></Relationships>`,
		"book.xml":  `<workbook xmlns:r="x"><sheets><sheet name="S" r:id="a"/></sheets></workbook>`,
		"sheet.xml": sheet, "shared.xml": shared, "styles.xml": styles,
	}
	var file bytes.Buffer
	archive := zip.NewWriter(&file)
	for _, name := range slices.Sorted(maps.Keys(parts)) {
		must.Get(io.WriteString(must.Get(archive.CreateHeader(&zip.FileHeader{Name: name})), parts[name]))
	}
	_ = archive.Close() // it writes to memory
	return section(file.Bytes())
}

func read(columns *arrow.Schema, options Options, file *io.SectionReader) (rows, rejects []string, err error) {
	return rt.ReadFile(must.Get(NewReader(codec.Target{Schema: columns, Zone: time.UTC}, options)).Split(file), nil)
}

func TestWrittenValuesAreReadBack(t *testing.T) {
	columns := rt.Schema(t, `id: long not null, i: int, x: double, d: "decimal(20,4)", ok: boolean, day: date, at: timestamp`)
	record := rt.Random(columns, 2000, 1)
	var file bytes.Buffer
	w := NewWriter(&file, Layout{Sheet: "S", Header: true, Fields: columns.Fields()})
	must.Succeed(t, w.Write(record))
	must.Succeed(t, w.Close())
	rows, rejects, err := read(columns, Options{}, section(file.Bytes()))
	must.Succeed(t, err)
	rt.Equal(t, rejects, nil)
	rt.Equal(t, rows, rt.Rows(record))
}

func TestNoCutOfASheetPassesForTheWhole(t *testing.T) {
	columns := rt.Schema(t, sampleColumns)
	rows, rejects, err := read(columns, Options{}, bookOf(sampleSheet, sampleStrings, sampleStyles))
	must.Succeed(t, err)
	rt.Equal(t, rows, []string{`{"id":1,"name":"a\nb","day":"2024-01-01"}`})
	if len(rejects) != 1 {
		t.Errorf("got the rejects %q", rejects)
	}
	for end := range strings.Index(sampleSheet, "</sheetData>") {
		if _, _, err := read(columns, Options{}, bookOf(sampleSheet[:end], sampleStrings, sampleStyles)); err == nil {
			t.Fatalf("%s passed", sampleSheet[:end])
		}
	}
}

func FuzzRead(f *testing.F) {
	f.Add(sampleSheet, sampleStrings, sampleStyles, "", uint8(0))
	f.Add(sampleSheet, sampleStrings, sampleStyles, "A3:C9", uint8(1))
	columns := rt.Schema(f, sampleColumns)
	f.Fuzz(func(t *testing.T, sheet, shared, styles, cells string, footer uint8) {
		options := Options{Range: cells}
		options.SkipFooter = int(footer % 3)
		reader, err := NewReader(codec.Target{Schema: columns, Zone: time.UTC}, options)
		if err != nil {
			return
		}
		file := bookOf(sheet, shared, styles)
		if survey, err := NewSurvey(file, options); err == nil {
			_ = survey.Rows(func(int, []Cell) {}) // any error will do
		}
		splitter := reader.Split(file)
		for next, err := splitter.Next(); err == nil; next, err = splitter.Next() {
			decoded, err := next.Decode()
			if err != nil {
				return
			}
			b := next.(*block)
			if found := int(decoded.Record.NumRows()) + len(decoded.Rejects); found != len(b.units) {
				t.Fatalf("%d rows gave %d rows and rejects", len(b.units), found)
			}
			for unit := range b.units {
				b.Text(unit)
				b.Cell(unit)
			}
		}
	})
}
