package packed

import (
	"bytes"
	"encoding/binary"
	"hash/fnv"
	"io"
	"math"
	"math/bits"
	"os"
	"slices"

	"github.com/tarn/tarn/store/internal/record"
)

// bbolt trusts its pages. It follows a damaged pointer into an endless recursion, and its
// own check runs on a goroutine where a panic ends the process. So a file is read here
// before bbolt sees it. These are the sizes and flags of its layout, version 2.
const (
	pageHeaderSize   = 16 // number: 8, flags: 2, elements: 2, further pages: 4
	elementSize      = 16
	bucketHeaderSize = 16 // root page: 8, sequence: 8
	metaSize         = 64
	branchPage       = 1
	leafPage         = 2
	metaPage         = 4
	boltMagic        = 0xED0CDAED
	boltVersion      = 2
	noFreelist       = math.MaxUint64
	maxDepth         = 32
)

var native = binary.NativeEndian

// A meta is one of the two pages that bbolt writes in turn to commit.
type meta struct {
	pageSize                           int64
	root, freelist, pages, transaction uint64
}

func parseMeta(data []byte) (m meta, ok bool) {
	m = meta{
		pageSize: int64(native.Uint32(data[8:])), root: native.Uint64(data[16:]),
		freelist: native.Uint64(data[32:]), pages: native.Uint64(data[40:]), transaction: native.Uint64(data[48:]),
	}
	return m, native.Uint32(data) == boltMagic && native.Uint64(data[metaSize-8:]) == metaSum(data) && m.pageSize >= 512
}

func metaSum(data []byte) uint64 {
	sum := fnv.New64a()
	sum.Write(data[:metaSize-8])
	return sum.Sum64()
}

// offset returns where the page of m lies.
func (m meta) offset() int64 { return int64(m.transaction%2) * m.pageSize }

// encode returns the page that bbolt would write for m.
func (m meta) encode() []byte {
	page, id := make([]byte, m.pageSize), m.transaction%2
	native.PutUint64(page, id)
	native.PutUint16(page[8:], metaPage)
	data := page[pageHeaderSize:]
	native.PutUint32(data, boltMagic)
	native.PutUint32(data[4:], boltVersion)
	native.PutUint32(data[8:], uint32(m.pageSize)) //nolint:gosec // as it was read
	native.PutUint64(data[16:], m.root)
	native.PutUint64(data[32:], m.freelist)
	native.PutUint64(data[40:], m.pages)
	native.PutUint64(data[48:], m.transaction)
	native.PutUint64(data[metaSize-8:], metaSum(data))
	return page
}

// A Walker reads the buckets of a bbolt file without trusting it. It notes each fault,
// and goes on with whatever it can still find.
type Walker struct {
	Faults []error
	// MetaLost says that one meta page is damaged, so the file may hold a later commit.
	MetaLost bool

	file    io.ReaderAt
	size    int64
	meta    meta
	visited map[uint64]bool
	padded  bool // some page has errExtent, which does a reader no harm
}

// An Element is a key and its value. Both are valid only until the next.
type Element struct {
	Key, Value []byte
	offset     int64 // of the value in the file
	isBucket   bool
}

// NewWalker starts from the latest commit in a file.
func NewWalker(file *os.File) (*Walker, error) {
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := info.Size()
	w := &Walker{file: file, size: size, visited: map[uint64]bool{}}
	first, ok := readMeta(file, 0)
	if !ok { // the second is one page on, whatever their size
		for offset := int64(1 << 10); offset <= 1<<16 && !ok; offset *= 2 {
			first, ok = readMeta(file, offset)
		}
		if !ok {
			return nil, record.Damaged("it is not a Tarn database, or its first pages are damaged")
		}
	}
	w.meta = first
	for page := range int64(2) {
		m, ok := readMeta(file, page*first.pageSize)
		if !ok {
			w.MetaLost = true
		} else if m.transaction > w.meta.transaction {
			w.meta = m
		}
	}
	if w.meta.pages > uint64(size/w.meta.pageSize) { //nolint:gosec // not negative
		w.fault("the file is cut short")
	}
	return w, nil
}

func (w *Walker) fault(format string, args ...any) {
	const most = 100
	if len(w.Faults) < most {
		w.Faults = append(w.Faults, record.Damaged(format, args...))
	}
}

// read returns nil unless the file has all of the range.
func (w *Walker) read(offset, size int64) []byte {
	if offset < 0 || size > w.size-offset {
		return nil
	}
	data := make([]byte, size)
	if n, _ := w.file.ReadAt(data, offset); n < len(data) {
		return nil
	}
	return data
}

// readMeta reports false unless there is a sound meta page at offset.
func readMeta(file io.ReaderAt, offset int64) (meta, bool) {
	var data [metaSize]byte
	if _, err := file.ReadAt(data[:], offset+pageHeaderSize); err != nil {
		return meta{}, false
	}
	return parseMeta(data[:])
}

// Walk calls visit for the elements of each bucket, in order as far as the file is sound.
// Where it has to leave some out, it gives the first of their keys if it can, with no value.
func (w *Walker) Walk(visit func(bucket string, e Element)) {
	w.page(w.meta.root, nil, nil, 0, func(b Element) {
		name := string(b.Key)
		w.bucket(b, func(e Element) { visit(name, e) })
	})
}

func (w *Walker) bucket(b Element, visit func(Element)) {
	each := func(e Element) {
		if e.isBucket {
			w.fault("a value of %q is marked as a bucket", b.Key)
		}
		visit(e)
	}
	if !b.isBucket || len(b.Value) < bucketHeaderSize {
		w.fault("the bucket %q is damaged", b.Key)
	}
	if len(b.Value) < bucketHeaderSize {
		return
	}
	if root := native.Uint64(b.Value); root != 0 {
		w.page(root, nil, nil, 0, each)
	} else {
		w.elements(b.Value[bucketHeaderSize:], b.offset+bucketHeaderSize, nil, nil, maxDepth, each)
	}
}

// page walks the tree under one page, whose keys start with first and are below limit.
func (w *Walker) page(id uint64, first, limit []byte, depth int, visit func(Element)) {
	data, offset := w.claim(id)
	if data == nil {
		w.fault("page %d is missing, or has two uses", id)
		if first != nil {
			visit(Element{Key: first})
		}
		return
	}
	w.elements(data, offset, first, limit, depth, visit)
}

// claim reads a page, with those that continue it, unless it has been read before.
func (w *Walker) claim(id uint64) (data []byte, offset int64) {
	if id < 2 || id >= w.meta.pages || w.visited[id] || bits.Len64(id) > 40 {
		return nil, 0
	}
	offset, w.visited[id] = int64(id)*w.meta.pageSize, true
	if data = w.read(offset, w.meta.pageSize); data == nil {
		return nil, 0
	}
	further := uint64(native.Uint32(data[12:]))
	if native.Uint64(data) != id || further >= w.meta.pages-id {
		w.fault("the header of page %d is damaged", id)
		return data, offset
	}
	for next := id + 1; next <= id+further; next++ {
		if w.visited[next] {
			w.fault("page %d has two uses", next)
			return data, offset
		}
		w.visited[next] = true
	}
	if further > 0 {
		data = w.read(offset, int64(1+further)*w.meta.pageSize) //nolint:gosec // below 2^32
	}
	return data, offset
}

func (w *Walker) elements(data []byte, offset int64, first, limit []byte, depth int, visit func(Element)) {
	page := offset / w.meta.pageSize
	if len(data) < pageHeaderSize {
		w.fault("page %d is damaged", page)
		return
	}
	flags, count := native.Uint16(data[8:]), int(native.Uint16(data[10:]))
	// A branch's first field is the position of its key, and a leaf's is a flag.
	branch := len(data) >= pageHeaderSize+elementSize && count > 0 && native.Uint32(data[pageHeaderSize:]) >= elementSize && flags != leafPage
	if flags != leafPage && !branch || flags != branchPage && branch || count == 0 && first != nil || branch && depth >= maxDepth {
		w.fault("page %d is damaged", page)
	}
	found, children := parseElements(data, offset, count, branch)
	end := int64(pageHeaderSize)
	if len(found) > 0 {
		last := found[len(found)-1]
		end = last.offset - offset + int64(len(last.Value))
	}
	w.padded = w.padded || int64(len(data))-end >= w.meta.pageSize
	for i, e := range found {
		next := limit
		if i+1 < len(found) {
			next = found[i+1].Key
		}
		if i == 0 && first != nil && !bytes.Equal(e.Key, first) || next != nil && bytes.Compare(e.Key, next) >= 0 {
			w.fault("the keys of page %d are out of order", page)
		}
		if !branch {
			visit(e)
		} else if depth < maxDepth {
			w.page(children[i], e.Key, next, depth+1, visit)
		}
	}
	if len(found) < count {
		w.fault("page %d is damaged", page)
	}
}

// parseElements returns those elements of a page that lie within it.
func parseElements(data []byte, offset int64, count int, branch bool) (found []Element, children []uint64) {
	for i := range min(count, (len(data)-pageHeaderSize)/elementSize) {
		at := pageHeaderSize + i*elementSize
		field := func(n int) int64 { return int64(native.Uint32(data[at+4*n:])) }
		flags, position, keySize, valueSize := field(0), field(1), field(2), field(3)
		if branch {
			flags, position, keySize, valueSize = 0, field(0), field(1), 0
		}
		key := int64(at) + position
		value, end := key+keySize, key+keySize+valueSize
		if keySize == 0 || end > int64(len(data)) {
			continue
		}
		found = append(found, Element{slices.Clip(data[key:value]), slices.Clip(data[value:end]), offset + value, flags&1 != 0})
		children = append(children, native.Uint64(data[at+8:]))
	}
	return found, children
}
