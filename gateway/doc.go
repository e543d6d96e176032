// Package gateway has the resources that a Tarn server offers, and a device's
// way to call them.
//
// [Objects] stores and forwards what it cannot read. It is a CoAP handler over a
// [Store], and serves two kinds of thing under /objects/NAME: an object, which
// PUT replaces whole, and a collection, to which POST appends entries. Any peer
// that the server trusts may read, and only the peer that created a name may
// change it; [Rules] narrow that, and add quotas and retention. [Backup] and
// [Restore] copy a store. [Collection] is the device's end of a collection, and
// [Feed] a reader's end of one name or of many. Package feed opens what that yields.
//
// [Keys] hands out an authority's keys, to [FetchPublicKey] and [FetchUserKey];
// package keyfetch keeps them current.
// Run it on another machine than Objects, away from the data that it can open.
//
// Nothing here seals or opens. Seal with package abe before sending, and the
// gateway learns only names, sizes, times and who wrote and read.
package gateway
