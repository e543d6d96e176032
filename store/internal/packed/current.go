package packed

// currentSums counts the blocks that have each checksum. While a file is open, a pointer
// that is damaged may lead to an earlier copy of a page, whose blocks are sound but not here.
type currentSums map[uint32]int32

func (c currentSums) add(more currentSums) {
	for sum, n := range more {
		if c[sum] += n; c[sum] <= 0 {
			delete(c, sum)
		}
	}
}
