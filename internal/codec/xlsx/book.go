// Package xlsx reads and writes Excel workbooks, in the SpreadsheetML of ECMA-376.
//
// A workbook is a zip archive of XML parts. Reading holds its shared strings in memory, and cuts
// a sheet into runs of whole rows as it is unpacked, so that any executor can decode them.
package xlsx

import (
	"archive/zip"
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/jobrun/jobrun/internal/codec/archive"
	"github.com/jobrun/jobrun/internal/codec/xml"
	"github.com/jobrun/jobrun/schema"
)

// The limits of Excel.
const (
	mostRows       = 1 << 20
	mostColumns    = 1 << 14
	mostCharacters = 32767
	mostDigits     = 15
)

// These bound the memory that a workbook takes.
const (
	mostSharedBytes = 512 << 20
	mostStringBytes = 1 << 20
)

// AllSheets is the value of Options.Sheet that reads every visible sheet.
const AllSheets = "all"

// Convert is the remedy for a spreadsheet in another format.
const Convert = "save it as .xlsx in Excel, or run: soffice --headless --convert-to xlsx FILE"

// book is a workbook that is open for reading.
type book struct {
	parts    map[string]*zip.File // by name in lower case
	sheets   []sheet
	from1904 bool
	formats  []numberFormat // by style
	shared   schema.Texts
	longest  int // of the shared strings
}

type sheet struct {
	name, part string
	hidden     bool
}

func openBook(file *io.SectionReader) (*book, error) {
	start := make([]byte, 4)
	n, _ := file.ReadAt(start, 0) // a fault shows again when the archive is opened
	if string(start) == "\xd0\xcf\x11\xe0" {
		return nil, errors.New("it is an old .xls workbook, or one with a password; without a password, " + Convert)
	} else if n == len(start) && !bytes.HasPrefix(start, []byte("PK")) {
		return nil, fmt.Errorf("it starts with %s, so it is not an .xlsx workbook; if it is text, set format: csv",
			schema.Quote(start))
	}
	list, err := archive.Open(file)
	if err != nil {
		return nil, err
	}
	b := &book{parts: map[string]*zip.File{}, shared: schema.Texts{Offsets: []int32{0}}}
	for _, part := range list.File {
		b.parts[partKey(part.Name)] = part
	}
	top, err := b.relations("")
	main := top.ofType("officeDocument")
	if b.parts[partKey("_rels/.rels")] == nil || err == nil && !strings.HasSuffix(main, ".xml") {
		return nil, errors.New("it is not an .xlsx workbook; if it is another kind of spreadsheet, " + Convert)
	} else if err != nil {
		return nil, err
	}
	related, err := b.relations(main)
	if err != nil {
		return nil, err
	}
	if err := b.readSheetList(main, related); err != nil {
		return nil, err
	}
	if err := b.readStyles(related.ofType("styles")); err != nil {
		return nil, err
	}
	return b, b.readSharedStrings(related.ofType("sharedStrings"))
}

func partKey(name string) string {
	return strings.ToLower(strings.TrimPrefix(strings.ReplaceAll(name, `\`, "/"), "/"))
}

func (b *book) open(name string) (io.Reader, error) {
	part := b.parts[partKey(name)]
	if part == nil {
		return nil, fmt.Errorf("the workbook is damaged: it lacks its part %s", name)
	}
	return archive.Read(part)
}

// walk reads a small part, and calls visit for the elements at the given paths below its root, such as sheets/sheet.
func (b *book) walk(name string, paths []string, visit func(path string, attributes map[string]string)) error {
	content, err := b.open(name)
	if err != nil {
		return err
	}
	data, err := io.ReadAll(io.LimitReader(content, schema.MaxRecordBytes+1))
	if err != nil {
		return err
	} else if len(data) > schema.MaxRecordBytes {
		return fmt.Errorf("its part %s is larger than the limit of %d MiB", name, schema.MaxRecordBytes>>20)
	}
	s := xml.NewScanner(data)
	var descend func(parent *xml.Element, above string)
	descend = func(parent *xml.Element, above string) {
		var child xml.Element
		for s.Child(parent, &child) {
			at := above + string(child.Name())
			if slices.ContainsFunc(paths, func(p string) bool { return strings.HasPrefix(p, at+"/") }) {
				descend(&child, at+"/")
				continue
			}
			if slices.Contains(paths, at) {
				visit(at, s.Attributes(&child))
			}
			s.Skip(&child)
		}
	}
	var root xml.Element
	if s.Next(&root) {
		descend(&root, "")
	}
	if s.Err() != nil {
		return fmt.Errorf("the workbook is damaged: %s: %w", name, s.Err())
	}
	return nil
}

// relation leads from one part to another. Kind is the last segment of its type.
type relation struct{ kind, part string }

type relations map[string]relation

func (b *book) relations(from string) (relations, error) {
	folder, name := path.Split(from)
	found := relations{}
	return found, b.walk(folder+"_rels/"+name+".rels", []string{"Relationship"}, func(_ string, a map[string]string) {
		target := a["Target"]
		if !path.IsAbs(target) {
			target = path.Join(folder, target)
		}
		found[a["Id"]] = relation{path.Base(a["Type"]), target}
	})
}

func (r relations) ofType(kind string) string {
	for _, relation := range r {
		if relation.kind == kind {
			return relation.part
		}
	}
	return ""
}

func (b *book) readSheetList(main string, related relations) error {
	return b.walk(main, []string{"workbookPr", "sheets/sheet"}, func(path string, a map[string]string) {
		if path == "workbookPr" {
			b.from1904 = b.from1904 || a["date1904"] == "1" || a["date1904"] == "true"
		} else if to := related[a["id"]]; to.kind == "worksheet" || to.kind == "" && a["id"] != "" { // a chart has no cells
			hidden := cmp.Or(a["state"], "visible") != "visible"
			b.sheets = append(b.sheets, sheet{string(unescape([]byte(a["name"]), 0)), to.part, hidden})
		}
	})
}

func (b *book) readStyles(part string) error {
	if part == "" {
		return nil
	}
	codes, ids := map[string]string{}, []string{}
	err := b.walk(part, []string{"numFmts/numFmt", "cellXfs/xf"}, func(path string, a map[string]string) {
		if path == "cellXfs/xf" {
			ids = append(ids, a["numFmtId"])
		} else {
			codes[a["numFmtId"]] = a["formatCode"]
		}
	})
	formats := map[string]numberFormat{}
	for id, code := range codes {
		formats[id] = formatOfCode(code)
	}
	for _, id := range ids {
		format, own := formats[id]
		if !own {
			format = builtInFormat(id)
		}
		b.formats = append(b.formats, format)
	}
	return err
}

func (b *book) readSharedStrings(part string) error {
	if part == "" {
		return nil
	}
	items, err := b.list(part, "sst", "si")
	for err == nil {
		var run []byte
		run, err = items.next(usualRunBytes)
		if err == nil {
			err = b.addSharedStrings(run)
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return fmt.Errorf("the shared strings: %w", err)
}

func (b *book) addSharedStrings(run []byte) error {
	s, texts := xml.NewScanner(run), &b.shared
	var item xml.Element
	for s.Next(&item) {
		if string(item.Name()) != "si" {
			s.Skip(&item)
			continue
		}
		start := len(texts.Data)
		texts.Data = appendRichText(texts.Data, s, &item)
		texts.Offsets = append(texts.Offsets, int32(len(texts.Data)))
		b.longest = max(b.longest, len(texts.Data)-start)
	}
	if len(texts.Data)+4*len(texts.Offsets) > mostSharedBytes || b.longest > mostStringBytes {
		return fmt.Errorf("they are past the limit of %d MiB, or %d MiB for one; save the sheet as CSV",
			mostSharedBytes>>20, mostStringBytes>>20)
	}
	return runFault(s, run)
}

// choose returns the sheets that a name, a number from 1 or AllSheets stands for. No choice means the first.
func (b *book) choose(choice string) ([]sheet, error) {
	visible := slices.DeleteFunc(slices.Clone(b.sheets), func(s sheet) bool { return s.hidden })
	if choice == AllSheets && len(visible) > 0 {
		return visible, nil
	}
	var names []string
	for _, s := range b.sheets {
		if choice != "" && strings.EqualFold(strings.TrimSpace(s.name), strings.TrimSpace(choice)) {
			return []sheet{s}, nil
		}
		names = append(names, strconv.Quote(s.name))
	}
	if number, _ := strconv.Atoi(cmp.Or(choice, "1")); 1 <= number && number <= len(visible) {
		return visible[number-1 : number], nil
	}
	return nil, fmt.Errorf("the workbook has no sheet %q; it has %s",
		cmp.Or(choice, "1"), cmp.Or(strings.Join(names, ", "), "none"))
}
