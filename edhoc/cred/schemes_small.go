//go:build tarn_small

package cred

func largeSchemes() Schemes { return Schemes{} }
