// Package pki gives EDHOC X.509: certificates as credentials, chain validation,
// PKCS#8 and SubjectPublicKeyInfo keys, revocation lists, and a small CA.
//
// It covers ML-DSA, ML-KEM, Ed448 and X448 under every version of Go, whichever of
// them crypto/x509 knows.
package pki
