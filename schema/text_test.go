package schema

import (
	"encoding/json"
	"errors"
	"math"
	"math/big"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

func TestTextIsReadExactlyOrRefused(t *testing.T) {
	for _, c := range []struct{ kind, text, want string }{
		{"long", "9007199254740993", "9007199254740993"},
		{"long", "-9223372036854775808", "-9223372036854775808"},
		{"long", "9223372036854775808", "out of range"},
		{"long", " +1e3 ", "1000"},
		{"long", "2.0", "2"},
		{"long", "1.9", `"1.9" is not a whole number`},
		{"long", "1e999999999999999999999", "out of range"},
		{"long", "0e999999999999999999999", "0"},
		{"long", "", "not a whole number"},
		{"int", "2147483648", "out of range for an int"},
		{"double", "-0", "-0.0"},
		{"double", "1e21", "1.0e+21"},
		{"double", "0.1", "0.1"},
		{"double", "-inf", "-Infinity"},
		{"double", "1e999", "out of range"},
		{"double", "0x1p2", "not a number"},
		{"double", "1_0", "not a number"},
		{"float", "0.1", "0.1"},
		{"float", "1e39", "out of range for a float"},
		{"decimal(5,2)", "-.5", "-0.50"},
		{"decimal(5,2)", "999.9900", "999.99"},
		{"decimal(5,2)", "1000", "out of range"},
		{"decimal(5,2)", "2.675", "more digits after the point"},
		{"decimal(38,2)", "-100000000000000000000000000000000001.01", "-100000000000000000000000000000000001.01"},
		{"boolean", "Yes", "true"},
		{"boolean", "2", "not true or false"},
		{"bytes", "AAE=", "AAE="},
		{"bytes", "*", "not base64"},
		{"string", "\xff", "not valid UTF-8"},
		{"date", "2024-02-29", "2024-02-29"},
		{"date", "2023-02-29", "not a valid date"},
		{"date", "2024/1/5", "2024-01-05"},
		{"date", "20240131", "2024-01-31"},
		{"date", "01.02.2024", "2024-02-01"},
		{"date", "31/01/2024", "2024-01-31"},
		{"date", "1/31/2024", "2024-01-31"},
		{"date", "02/02/2024", "2024-02-02"},
		{"date", "01/02/2024", "more than one date; say which with date_format"},
		{"date", "31/01/24", "more than one date"},
		{"date", "January 31st, 2024", "2024-01-31"},
		{"date", "31-JAN-2024", "2024-01-31"},
		{"date", "2024年1月31日", "2024-01-31"},
		{"date", "2024-01-31 00:00:00", "2024-01-31"},
		{"date", "2024-01-31 00:00:01", "has a time of day"},
		{"timestamp", "2024-01-31T10:15:00.120+01:00", "2024-01-31T09:15:00.12Z"},
		{"timestamp", "2024-01-31 10:15", "2024-01-31T10:15:00Z"},
		{"timestamp", "1969-12-31T23:59:59.999999000Z", "1969-12-31T23:59:59.999999Z"},
		{"timestamp", "2024-01-31T10:15:00.123456789Z", "finer than"},
		{"timestamp", "1/31/2024 12:05:09 AM", "2024-01-31T00:05:09Z"},
		{"timestamp", "Wed, 31 Jan 2024 3:04 p.m. GMT-0500", "2024-01-31T20:04:00Z"},
		{"timestamp", "Wed Jan 31 10:15:00 UTC 2024", "2024-01-31T10:15:00Z"},
		{"timestamp", "20240131T101500Z", "2024-01-31T10:15:00Z"},
		{"timestamp", "2024-01-31 10:15 IST", "known spelling"},
		{"timestamp_ntz", "2024-03-31 02:30:00.5", "2024-03-31T02:30:00.5"},
		{"timestamp_ntz", "31 Jan 2024", "2024-01-31T00:00:00"},
		{"timestamp_ntz", "2024-01-31T10:15:00Z", "has a time zone"},
		{"timestamp_ntz", "31 Jan 2024 10:15 +00:00", "has a time zone"},
		{"timestamp_ntz", "2024-01-31T10:15:00.0000001", "finer than the microseconds"},
		{"timestamp(9)", "2024-01-31T10:15:00.123456789+01:00", "2024-01-31T09:15:00.123456789Z"},
		{"timestamp(9)", "31 Dec 1969 23:59:59,999999999000", "1969-12-31T23:59:59.999999999Z"},
		{"timestamp(9)", "2024-01-31T10:15:00.1234567891Z", "finer than a nanosecond"},
		{"timestamp(9)", "2262-04-11T23:47:16.854775807Z", "2262-04-11T23:47:16.854775807Z"},
		{"timestamp(9)", "2262-04-11T23:47:16.854775808Z", "outside the range"},
		{"timestamp(9)", "1677-09-21T00:12:43.145224192Z", "1677-09-21T00:12:43.145224192Z"},
		{"timestamp(9)", "1677-09-21T00:12:43.145224191Z", "outside the range"},
		{"timestamp(9)", "9999-12-31", "outside the range"},
		{"timestamp", "2024-01-31T24:00:00Z", "not a valid timestamp"},
	} {
		kind, _ := ParseType(c.kind)
		b := NewBuilder(kind, 1)
		if err := b.AppendParsed([]byte(c.text), nil); err != nil {
			if !strings.Contains(err.Error(), c.want) || !strings.Contains(c.want, " ") || b.Len() != 0 {
				t.Errorf("%s %q: %v, want %s", c.kind, c.text, err, c.want)
			}
		} else if got := string(AppendText(nil, b.Finish(), 0)); got != c.want {
			t.Errorf("%s %q gave %s, want %s", c.kind, c.text, got, c.want)
		}
	}
	if _, err := ParseDate([]byte("01/02/2024")); !errors.Is(err, ErrAmbiguousDate) {
		t.Errorf("got %v, want ErrAmbiguousDate", err)
	}
}

func TestTimesAgreeWithTheStandardLibrary(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 50_000 {
		micros := firstPlainDay*microsPerDay + random.Int64N((lastPlainDay+1-firstPlainDay)*microsPerDay)
		micros -= micros % int64(powersOfTen[random.IntN(8)])
		text := AppendTimestamp(nil, micros)
		back, err := ParseTimestamp(text, nil)
		if want := time.UnixMicro(micros).UTC().Format(time.RFC3339Nano); string(text) != want || back != micros {
			t.Fatalf("%s was written as %s, and read as %d, %v", want, text, back, err)
		}
	}
}

func TestNumbersAreWrittenAsTheStandardLibraryDoes(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for i := range 400_000 {
		n := int64(random.Uint64()) >> random.IntN(64)
		if got := string(AppendLong(nil, n)); got != strconv.FormatInt(n, 10) {
			t.Fatalf("%d was written as %s", n, got)
		}
		f := math.Float64frombits(uint64(1020+random.IntN(60))<<52 | random.Uint64()>>12&(math.MaxUint64<<random.IntN(53)))
		switch i % 4 {
		case 0:
			f = float64(n) / float64(powersOfTen[random.IntN(18)])
		case 1:
			f = math.Nextafter(f, 0)
		}
		want := strconv.FormatFloat(f, 'f', -1, 64)
		if got := string(AppendDouble(nil, f, 64)); strings.TrimSuffix(got, ".0") != want && math.Abs(f) >= 1e-6 {
			t.Fatalf("%s was written as %s", want, got)
		}
	}
}

func TestClockChangesAreReadAsJavaDoes(t *testing.T) {
	zone, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Skip("install the package tzdata")
	}
	for text, want := range map[string]string{
		"2024-03-31 02:30:00": "2024-03-31T01:30:00Z",
		"2024-03-31 12:00:00": "2024-03-31T10:00:00Z",
		"2024-10-27 02:30:00": "2024-10-27T00:30:00Z",
	} {
		micros, err := ParseTimestamp([]byte(text), zone)
		if got := string(AppendTimestamp(nil, micros)); got != want {
			t.Errorf("%s gave %s, %v, want %s", text, got, err, want)
		}
	}
}

func TestDatePatternsWriteWhatTheyRead(t *testing.T) {
	for _, c := range [][3]string{
		{"dd/MM/yyyy", "01/02/2024", "2024-02-01T00:00:00Z"},
		{"yyMMddHHmmssSSS", "240201130405120", "2024-02-01T13:04:05.12Z"},
		{"EEE, d MMMM yyyy 'at' h:mm a", "Thu, 1 February 2024 at 1:04 PM", "2024-02-01T13:04:00Z"},
		{"yyyy-DDD'T'HH:mmXXX", "2024-366T10:00Z", "2024-12-31T10:00:00Z"},
	} {
		pattern, err := CompileDatePattern(c[0])
		if err != nil {
			t.Fatal(err)
		}
		micros, err := pattern.Parse([]byte(c[1]), nil)
		if got, back := AppendTimestamp(nil, micros), pattern.Append(nil, micros, nil); string(got) != c[2] || string(back) != c[1] {
			t.Errorf("%v: read %s, %v, and wrote %s", c, got, err, back)
		}
	}
	for _, bad := range []string{"YYYY-MM-dd", "yyyy-MM-DD", "dd/mm/yyyy", "yyyy'T", "--"} {
		if _, err := CompileDatePattern(bad); err == nil {
			t.Errorf("the pattern %q was accepted", bad)
		}
	}
}

func TestAPatternForDatesGivesTimestampsTheirOrder(t *testing.T) {
	format, _ := NewTimeFormat("MM/dd/yyyy", nil)
	if micros, err := format.Timestamp([]byte("01/02/2024 10:15")); string(AppendTimestamp(nil, micros)) != "2024-01-02T10:15:00Z" {
		t.Errorf("got %d, %v", micros, err)
	}
	if _, err := format.Date([]byte("31/01/2024")); err == nil {
		t.Error("a date against the pattern was accepted")
	}
}

func TestEachTimestampTypeIsPrintedAsItWasReadInAnyZone(t *testing.T) {
	for _, c := range []struct{ kind, pattern, text, iso string }{
		{"timestamp_ntz", "dd.MM.yyyy HH:mm", "31.03.2024 02:30", "2024-03-31T02:30:00"},
		{"timestamp_ntz", "dd.MM.yyyy HH:mmXXX", "2024-03-31T02:30:00", "2024-03-31T02:30:00"},
		{"timestamp(9)", "dd.MM.yyyy HH:mm:ss.SSSSSSSSS", "31.12.1969 02:30:00.123456789", "1969-12-31T00:30:00.123456789Z"},
		{"timestamp(9)", "", "2024-03-31T02:30:00.000000001Z", "2024-03-31T02:30:00.000000001Z"},
	} {
		kind, _ := ParseType(c.kind)
		format, _ := NewTimeFormat(c.pattern, time.FixedZone("", 7200))
		b := NewBuilder(kind, 1)
		if err := b.AppendFormatted([]byte(c.text), &format); err != nil {
			t.Fatal(err)
		}
		printer := NewPrinter(b.Finish(), &format)
		text, iso := printer.Append(nil, 0), AppendText(nil, b.Finish(), 0)
		if string(text) != c.text || string(iso) != c.iso || TypeName(kind) != c.kind {
			t.Errorf("%v gave the %s %s, printed as %s", c, TypeName(kind), iso, text)
		}
	}
}

func FuzzText(f *testing.F) {
	for _, seed := range []string{"1.5", "-12e-1", "9223372036854775807", "0.000001", "2024-01-31T10:15:00.5+01:00", "31 Jan 2024 1:00 pm", "a\"\\\n\x01é and so on"} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		if micros, err := ParseTimestamp(text, nil); err == nil {
			if want, err := time.Parse(time.RFC3339, string(text)); err == nil && want.UnixMicro() != micros {
				t.Errorf("timestamp %q gave %d", text, micros)
			}
		}
		var back string
		if utf8.Valid(text) && (json.Unmarshal(AppendJSONString(nil, text), &back) != nil || back != string(text)) {
			t.Errorf("string %q came back as %q", text, back)
		}
		number := strings.TrimSpace(string(text))
		double, err := ParseDouble(text)
		if err != nil || !IsFinite(double) {
			return
		}
		want, _ := strconv.ParseFloat(number, 64)
		again, _ := strconv.ParseFloat(string(AppendDouble(nil, double, 64)), 64)
		if math.Float64bits(double) != math.Float64bits(want) || math.Float64bits(again) != math.Float64bits(want) {
			t.Errorf("double %q gave %v and then %v", text, double, again)
		}
		if double == 0 {
			return // its exponent may be too large for big.Rat
		}
		exact, _ := new(big.Rat).SetString(number)
		if n, err := ParseLong(text); (err == nil) != (exact.IsInt() && exact.Num().IsInt64()) || err == nil && n != exact.Num().Int64() {
			t.Errorf("long %q gave %d, %v", text, n, err)
		}
		for _, precision := range []int{9, 38} {
			scaled := new(big.Rat).Mul(exact, big.NewRat(1000, 1))
			fits := scaled.IsInt() && len(new(big.Int).Abs(scaled.Num()).String()) <= precision
			if n, err := ParseDecimal(text, precision, 3); (err == nil) != fits || fits && string(AppendDecimal(nil, n, 3)) != exact.FloatString(3) {
				t.Errorf("decimal %q gave %v, %v", text, n, err)
			}
		}
	})
}
