BdiagonalJàf®?«ë
?@À{<