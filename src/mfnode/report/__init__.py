"""The figures, the page and the tables of claims, made from study files alone.

One job for each study draws its panels and reads its file (`panels`). A last job sets them on the page (`page`).
"""
