package csv

import (
	"bytes"
	standard "encoding/csv"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/jobrun/jobrun/schema"
)

// checkIndex compares the vector scan with the plain one, whole and in two pieces, and both with encoding/csv.
func checkIndex(t *testing.T, data []byte) {
	var fast, plain index
	fast.reset(dialect{delimiter: ',', syntax: rfc4180})
	plain.reset(fast.dialect)
	fast.scan(data[:len(data)/2], false)
	fast.scan(data, true)
	for plain.scanRecord(data, true) {
	}
	if !slices.Equal(fast.ends, plain.ends) || !slices.Equal(fast.records, plain.records) || !slices.Equal(fast.broken, plain.broken) {
		t.Fatalf("%q:\n%v\n%v", data, fast, plain)
	}
	reader := standard.NewReader(bytes.NewReader(data))
	reader.FieldsPerRecord = -1
	want, err := reader.ReadAll()
	strayReturn := bytes.Contains(data, []byte("\r\r")) || bytes.Contains(data, []byte("\n\r")) || bytes.HasPrefix(data, []byte("\r"))
	if err != nil || strayReturn { // which encoding/csv takes for text
		return
	}
	var got [][]string
	for record := range plain.count() {
		if len(plain.text(data, record)) > 0 {
			cells := plain.cells(data, record)
			for i := range cells {
				cells[i] = strings.ReplaceAll(cells[i], "\r\n", "\n") // as encoding/csv does
			}
			got = append(got, cells)
		}
	}
	if len(plain.broken) > 0 || !slices.EqualFunc(got, want, slices.Equal) {
		t.Fatalf("%q gave %q, want %q", data, got, want)
	}
}

func TestIndexAgreesWithTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	cells := []string{"", "a", "é", "longer than a word", `""`, `"a,b"`, "\"a\r\n\"", `"a""b"""`, strings.Repeat(",", 70), `"` + strings.Repeat("x\n", 70) + `"`}
	for range 1000 {
		var data []byte
		for range random.IntN(200) {
			data = append(data, cells[random.IntN(len(cells))]...)
			data = append(data, []string{",", ",", "\n", "\r\n"}[random.IntN(4)]...)
		}
		for n := random.IntN(4); n > 1 && len(data) > 0; n-- {
			data[random.IntN(len(data))] = "\"\r x"[random.IntN(4)]
		}
		checkIndex(t, data)
	}
}

func FuzzIndex(f *testing.F) {
	f.Add(bytes.Repeat([]byte("a,\"b\"\"\n\",5\r\n\"x\"\r\n"), 20))
	f.Fuzz(checkIndex)
}

const everyType = "{s: string, n: long, i: int, f: double, g: float, m: 'decimal(6,2)', b: boolean, d: date, t: timestamp, u: timestamp_ntz}"

var everyCell = []string{`"a"""`, "-12345678901", "7", "123.25", "0.5", "2.25", "true", "2024-01-31", "2024-01-31T10:15:00.12Z", "2024-01-31 10:15:00"}

// checkFile reads a file with and without the quick loops, which a null text with a digit turns off, and with no column used.
func checkFile(t *testing.T, file string) {
	target := targetOf(everyType)
	rows, faults := read(strings.NewReader(file), target, Options{})
	slowRows, slowFaults := read(strings.NewReader(file), target, Options{NullText: "no file has this 1"})
	target.Used = new(schema.Used)
	_, unusedFaults := read(strings.NewReader(file), target, Options{})
	if !slices.Equal(rows, slowRows) || !slices.Equal(faults, slowFaults) || !slices.Equal(faults, unusedFaults) || !utf8.ValidString(strings.Join(rows, "")) {
		t.Fatalf("%q:\n%q %q\n%q %q\n%q", file, rows, faults, slowRows, slowFaults, unusedFaults)
	}
	if err := Scan(strings.NewReader(file), Options{}, func(*Record) bool { return true }); err != nil {
		t.Fatal(err)
	}
}

func TestQuickLoopsAgreeWithTheGeneralRules(t *testing.T) {
	const alphabet = "0123456789012..,,;-+:/eTZ \"\r\n\x00\xb0\xff"
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		delimiter := []string{",", ";", "|"}[random.IntN(3)]
		file := strings.Join(strings.Split("snifgmbdtu", ""), delimiter) + "\n"
		quoted := random.IntN(4) == 0
		for range 40 {
			cells := slices.Clone(everyCell)
			if quoted {
				for i := 1; i < len(cells); i++ {
					cells[i] = `"` + cells[i] + `"`
				}
			}
			cell := &cells[random.IntN(len(cells))]
			for range random.IntN(3) {
				at, c := random.IntN(len(*cell)+1), random.IntN(len(alphabet))
				*cell = (*cell)[:at] + alphabet[c:c+random.IntN(2)] + (*cell)[min(at+random.IntN(5)*random.IntN(2)*random.IntN(3), len(*cell)):]
			}
			file += strings.Join(cells, delimiter) + "\r\n"[random.IntN(2):]
		}
		checkFile(t, file[random.IntN(20)/19*random.IntN(30):len(file)-random.IntN(30)])
	}
}

func FuzzFile(f *testing.F) {
	f.Add("s,n,i,f,g,m,b,d,t,u\n" + strings.Join(everyCell, ",") + "\r\n,,,\n")
	f.Add("sep=;\nu;t;d;b;m;g;f;i;n;s\n;1/2/2024 3:04 pm;31.01.2024;N;1,5;;1.234,5;1.000;\"2\";x")
	f.Fuzz(checkFile)
}
