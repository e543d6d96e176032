// Package interop checks test vectors from any implementation against Tarn, as
// "tarn vectors verify" does: EDHOC handshakes, OSCORE exchanges and sealed
// objects. docs/vectors.md describes their layouts.
//
// A stack's own tests can write a vector and pass it to [Verify]. Package capture
// shows a live exchange.
//
// The tests replay other stacks' recordings from testdata/peers, where each file names
// its source and says which primitives were the stack's own. Those of EDHOC are a part
// of each recording, with every suite and method; the whole ones are replayed too if
// TARN_VECTORS has them. The model of the KEM method checks a transcript and reads the
// draft as Tarn does; its authors' C code was not run.
//
// "go generate" rewrites testdata/tarn, and a test fails if that is stale. It leaves
// testdata/v1 alone, whose cases every later release must still pass.
package interop

// After adding a profile or a scheme, or changing a format, run "go generate ./interop".
//go:generate go run ../cmd/tarn vectors generate --out testdata/tarn --force
//go:generate go test ../cmd/tarn -run TestSizesPage -count 1 -update-sizes
