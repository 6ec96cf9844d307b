"""The ways in which people and spreadsheets save one table."""

import csv
import io
import random
from dataclasses import dataclass

import openpyxl
from hypothesis import strategies as st


@dataclass(frozen=True)
class Saving:
    form: str  # a delimiter, "markdown" or "xlsx"
    decimal: str
    grouped: bool  # thousands separators
    encoding: str
    newline: str
    title: bool
    split: bool  # the last row is in a table of its own, with its columns in another order
    seed: int

    def number(self, value):
        text = f"{value:,.2f}" if self.grouped else f"{value:.2f}"
        return text.translate(str.maketrans(".,", ",.")) if self.decimal == "," else text

    def write(self, folder, table):
        """table is the headings and then the rows. Floats are written in the locale."""
        rng, lines = random.Random(self.seed), [["Final version"], []] if self.title else []
        for header, *rows in [table[:-1], [table[0], table[-1]]] if self.split else [table]:
            order = rng.sample(range(len(header)), len(header))
            header = list(map(rng.choice([str, str.upper, str.lower]), header))
            rulers = [["---"] * len(header)] if self.form == "markdown" else []
            lines += [*([row[column] for column in order] for row in [header, *rulers, *rows]), []]
        if self.form == "xlsx":
            book = openpyxl.Workbook()
            for line in lines:
                book.active.append(line)
            book.save(path := folder / "saved.xlsx")
            return path
        lines = [[self.number(cell) if isinstance(cell, float) else str(cell) for cell in line] for line in lines]
        text = io.StringIO()
        if self.form == "markdown":
            text.writelines((f"| {' | '.join(line)} |" if line[1:] else "".join(line)) + self.newline for line in lines)
        else:
            csv.writer(text, delimiter=self.form, lineterminator=self.newline).writerows(lines)
        path = folder / ("saved.md" if self.form == "markdown" else "saved.csv")
        path.write_bytes(text.getvalue().encode(self.encoding))
        return path


savings = st.builds(
    Saving,
    form=st.sampled_from([",", ";", "\t", "markdown", "xlsx"]),
    decimal=st.sampled_from(".,"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    newline=st.sampled_from(["\n", "\r\n"]),
    seed=st.integers(0, 99),
)
