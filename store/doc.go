// Package store keeps a gateway's objects and an endpoint's sessions on local
// disk, so that both outlive a crash. docs/stores.md says how objects meet damage and a full disk.
//
// The engine is bbolt because sessions need it anyway; Pebble alone would make a program of 17 MB.
//
// Both may share one state folder, in which each has its own file. One process
// at a time may have a file open; a second gets [ErrLocked]. A folder that other
// users can write is refused, except on Windows, where that is not checked.
package store
