package xlsx

import (
	"archive/zip"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/klauspost/compress/flate"
)

// This file writes the parts around the sheets. All written workbooks have the same styles
// and no shared strings, so a sheet can be copied from one to another as it is.

const (
	prologue          = `<?xml version="1.0" encoding="UTF-8" standalone="yes"?>` + "\n"
	mainNamespace     = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
	relationNamespace = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
	packageNamespace  = "http://schemas.openxmlformats.org/package/2006/"
	contentType       = "application/vnd.openxmlformats-officedocument.spreadsheetml."
)

// The styles, by their place in the list.
const (
	generalStyle = iota
	headerStyle
	textStyle
	dateStyle
	secondsStyle
	millisStyle
	// decimalStyle is for whole numbers, and each that follows has one more decimal.
	decimalStyle

	mostDecimals = 30
)

func styles() string {
	const textFormat, firstOwnFormat = 49, 164
	const style = `<xf numFmtId="%d" fontId="%d" fillId="0" borderId="0" xfId="0" applyNumberFormat="1" applyFont="1"/>`
	codes := []string{`yyyy\-mm\-dd`, `yyyy\-mm\-dd\ hh:mm:ss`, `yyyy\-mm\-dd\ hh:mm:ss.000`, "0"}
	for decimals := range mostDecimals {
		codes = append(codes, "0."+strings.Repeat("0", decimals+1))
	}
	var formats []byte
	list := fmt.Appendf(nil, style+style+style, 0, 0, textFormat, 1, textFormat, 0)
	for i, code := range codes {
		formats = fmt.Appendf(formats, `<numFmt numFmtId="%d" formatCode="%s"/>`, firstOwnFormat+i, code)
		list = fmt.Appendf(list, style, firstOwnFormat+i, 0)
	}
	return fmt.Sprintf(`<styleSheet xmlns="%s"><numFmts count="%d">%s</numFmts>`+
		`<fonts count="2"><font><sz val="11"/><name val="Calibri"/></font>`+
		`<font><b/><sz val="11"/><name val="Calibri"/></font></fonts>`+
		`<fills count="2"><fill><patternFill patternType="none"/></fill>`+
		`<fill><patternFill patternType="gray125"/></fill></fills>`+
		`<borders count="1"><border><left/><right/><top/><bottom/><diagonal/></border></borders>`+
		`<cellStyleXfs count="1"><xf numFmtId="0" fontId="0" fillId="0" borderId="0"/></cellStyleXfs>`+
		`<cellXfs count="%d">%s</cellXfs>`+
		`<cellStyles count="1"><cellStyle name="Normal" xfId="0" builtinId="0"/></cellStyles></styleSheet>`,
		mainNamespace, len(codes), formats, dateStyle+len(codes), list)
}

func checkSheetName(name string) error {
	const longest = 31
	unfit := func(c rune) bool { return c < ' ' || strings.ContainsRune(`\/?*[]:`, c) }
	if lengthInUTF16([]byte(name)) > longest || strings.ContainsFunc(name, unfit) || strings.Trim(name, "'") != name ||
		strings.EqualFold(name, "History") {
		return fmt.Errorf(`a workbook takes no sheet named %q; a name has at most %d characters, none of \ / ? * [ ] :, `+
			"no apostrophe at either end, and is not History", name, longest)
	}
	return nil
}

func newArchive(w io.Writer) *zip.Writer {
	archive := zip.NewWriter(w)
	archive.RegisterCompressor(zip.Deflate, func(w io.Writer) (io.WriteCloser, error) { return flate.NewWriter(w, 3) })
	return archive
}

// partHeader has a fixed time, so that the same rows give the same file.
func partHeader(name string) *zip.FileHeader {
	return &zip.FileHeader{Name: name, Method: zip.Deflate, Modified: time.Date(2000, time.January, 1, 0, 0, 0, 0, time.UTC)}
}

func sheetPart(i int) string { return fmt.Sprintf("xl/worksheets/sheet%d.xml", i+1) }

func writeFrame(archive *zip.Writer, sheets []string) error {
	const relation = `<Relationship Id="%s" Type="` + relationNamespace + `/%s" Target="%s"/>`
	const relations = `<Relationships xmlns="` + packageNamespace + `relationships">%s</Relationships>`
	const override = `<Override PartName="/%s" ContentType="` + contentType + `%s+xml"/>`
	types := fmt.Appendf(nil, override+override, "xl/workbook.xml", "sheet.main", "xl/styles.xml", "styles")
	related := fmt.Appendf(nil, relation, "styles", "styles", "styles.xml")
	var list []byte
	for i, name := range sheets {
		id := fmt.Sprint("rId", i+1)
		types = fmt.Appendf(types, override, sheetPart(i), "worksheet")
		related = fmt.Appendf(related, relation, id, "worksheet", strings.TrimPrefix(sheetPart(i), "xl/"))
		list = fmt.Appendf(list, `<sheet name="%s" sheetId="%d" r:id="%s"/>`, appendEscaped(nil, []byte(name)), i+1, id)
	}
	for _, part := range [][2]string{
		{"[Content_Types].xml", fmt.Sprintf(`<Types xmlns="%scontent-types">`+
			`<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>`+
			`<Default Extension="xml" ContentType="application/xml"/>%s</Types>`, packageNamespace, types)},
		{"_rels/.rels", fmt.Sprintf(relations, fmt.Sprintf(relation, "rId1", "officeDocument", "xl/workbook.xml"))},
		{"xl/workbook.xml", fmt.Sprintf(`<workbook xmlns="%s" xmlns:r="%s"><bookViews><workbookView/></bookViews>`+
			`<sheets>%s</sheets></workbook>`, mainNamespace, relationNamespace, list)},
		{"xl/_rels/workbook.xml.rels", fmt.Sprintf(relations, related)},
		{"xl/styles.xml", styles()},
	} {
		w, err := archive.CreateHeader(partHeader(part[0]))
		if err != nil {
			return err
		}
		if _, err := io.WriteString(w, prologue+part[1]); err != nil {
			return err
		}
	}
	return nil
}

// Combine makes one workbook of several that a [Writer] has written, and gives their sheets the names.
func Combine(w io.Writer, names []string, books []*io.SectionReader) error {
	archive := newArchive(w)
	if err := writeFrame(archive, names); err != nil {
		return err
	}
	for i, book := range books {
		parts, err := zip.NewReader(book, book.Size())
		if err != nil {
			return err
		}
		at := slices.IndexFunc(parts.File, func(part *zip.File) bool { return part.Name == sheetPart(0) })
		if at < 0 {
			return errors.New("a sheet is missing")
		}
		parts.File[at].Name = sheetPart(i)
		if err := archive.Copy(parts.File[at]); err != nil {
			return err
		}
	}
	return archive.Close()
}
