"""The builds and packages that rocmdoctor has stored, and their records."""
